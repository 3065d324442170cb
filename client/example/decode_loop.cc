// A decode loop that uses draftd. Its "model" counts from 0 to 9, again and again.
#include <chrono>
#include <iostream>
#include <vector>

#include "draftd/session.h"

int main(int argc, char** argv) {
  namespace client = draftd::client;
  constexpr uint64_t kId = 1;
  client::Session session(client::Connection(argc > 1 ? argv[1] : client::kDefaultAddress),
                          "example");

  std::vector<int32_t> history = {0, 1, 2};
  const auto model = [&] { return (history.back() + 1) % 10; };
  bool open = false;
  size_t sent = 0;
  int passes = 0;
  client::Step step;
  client::Reply reply;
  for (; history.size() < 100; ++passes) {
    step.Clear();
    if (open) {
      step.Append(kId, static_cast<int32_t>(sent), std::span(history).subspan(sent));
    } else {
      step.Open(kId, history).set_replace(true);
    }
    step.Draft(kId);
    sent = history.size();
    // Whatever goes wrong, decode without a draft, and open the request again next time.
    open = session.Send(step, reply, std::chrono::seconds(1)).ok() && reply.FirstError().ok();
    if (open) {
      for (const int32_t token : reply.drafts()[0].tokens) {
        if (token != model()) break;
        history.push_back(token);
      }
    }
    history.push_back(model());
  }
  std::cout << history.size() << " tokens in " << passes << " passes\n";
}
