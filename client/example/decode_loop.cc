// A decode loop that uses draftd. Its "model" counts from 0 to 9, again and again.
#include <chrono>
#include <iostream>
#include <vector>

#include "draftd/drafter.h"

int main(int argc, char** argv) {
  namespace client = draftd::client;
  constexpr uint64_t kIds[] = {1};
  // Whatever happens to the daemon, the loop goes on, at worst with empty drafts.
  client::Drafter drafter(client::Connection(argc > 1 ? argv[1] : client::kDefaultAddress),
                          {.deadline = std::chrono::seconds(1)});
  drafter.WaitReady(std::chrono::seconds(10));

  std::vector<int32_t> history = {0, 1, 2};
  const auto model = [&] { return (history.back() + 1) % 10; };
  drafter.Open(kIds[0], history);
  int passes = 0;
  for (; history.size() < 100; ++passes) {
    const size_t before = history.size();
    drafter.Submit(kIds);
    for (const int32_t token : drafter.Collect()[0].tokens) {
      if (token != model()) break;
      history.push_back(token);
    }
    history.push_back(model());
    drafter.Append(kIds[0], std::span(history).subspan(before));
  }
  drafter.Close(kIds[0]);
  std::cout << history.size() << " tokens in " << passes << " passes\n";
}
