#include "tests/soak/clients.h"

#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "draftd/drafter.h"
#include "draftd/session.h"
#include "tests/support/random_text.h"
#include "tests/support/reference.h"

namespace draftd::test {
namespace {

constexpr int kVocab = 40;

// A client's requests as they should be, and the random changes to them.
class Model {
 public:
  Model(uint32_t seed, SoakCounts& counts) : random_(seed), counts_(counts) {}

  // `target` has Open, Truncate, Append and Close. Returns the ids to draft for.
  template <typename Target>
  std::vector<uint64_t> Change(Target& target) {
    std::this_thread::sleep_for(std::chrono::milliseconds(random_.Between(1, 20)));
    for (auto at = requests_.begin(); at != requests_.end();) {
      at = ChangeOne(target, at->first, at->second) ? std::next(at) : requests_.erase(at);
    }
    if (requests_.size() < 4) OpenOne(target);
    std::vector<uint64_t> ids;
    for (const auto& [id, request] : requests_) ids.push_back(id);
    return ids;
  }

  // With `may_be_empty`, an empty draft stands for an error.
  void Check(uint64_t id, const client::Draft& draft, bool may_be_empty) {
    const auto found = requests_.find(id);
    if (found == requests_.end() || found->second.policy == v1::POLICY_BLEND) return;
    if (draft.tokens.empty() && (may_be_empty || draft.source == v1::SOURCE_NOT_READY)) return;
    const Request& request = found->second;
    const ReferenceDraft expected = DraftByBruteForce(
        {.prompt = request.tokens,
         .max_ngram = request.policy == v1::POLICY_NGRAM ? std::optional(5) : std::nullopt,
         .max_draft = 4});
    EXPECT_EQ(std::vector(draft.tokens.begin(), draft.tokens.end()), expected.tokens);
    counts_.checked_drafts += draft.tokens.empty() ? 0 : 1;
  }

  // Runs a call that has kSoakDeadline.
  template <typename Call>
  void Clock(Call call) {
    const auto deadline = client::Clock::now() + kSoakDeadline;
    call();
    const int64_t late = (client::Clock::now() - deadline) / std::chrono::microseconds(1);
    int64_t latest = counts_.latest_micros;
    while (late > latest && !counts_.latest_micros.compare_exchange_weak(latest, late)) {
    }
    ++counts_.steps;
  }

  void Forget(uint64_t id) { requests_.erase(id); }
  RandomText& random() { return random_; }

 private:
  struct Request {
    v1::Policy policy;
    std::vector<int32_t> tokens;
  };

  template <typename Target>
  void OpenOne(Target& target) {
    Request& request = requests_[++last_id_] = {
        static_cast<v1::Policy>(random_.Between(1, 3)),
        random_.Next({}, random_.Between(0, random_.OneIn(8) ? 3000 : 200), kVocab)};
    v1::Open settings;
    settings.mutable_options()->set_policy(request.policy);
    settings.mutable_options()->set_max_draft(4);
    if (request.policy == v1::POLICY_NGRAM) settings.mutable_options()->set_max_ngram(5);
    if (request.policy == v1::POLICY_BLEND) {
      settings.set_corpus("shared");
      settings.set_publish(v1::PUBLISH_RUNNING);
    }
    target.Open(last_id_, request.tokens, settings);
  }

  // Returns whether it is still open.
  template <typename Target>
  bool ChangeOne(Target& target, uint64_t id, Request& request) {
    std::vector<int32_t>& tokens = request.tokens;
    if (random_.OneIn(100)) return target.Close(id), false;
    if (random_.OneIn(50)) {
      tokens.resize(random_.Between(0, static_cast<int>(tokens.size())));
      target.Truncate(id, static_cast<int32_t>(tokens.size()));
    }
    const std::vector<int32_t> added = random_.Next(tokens, random_.Between(1, 5), kVocab);
    target.Append(id, added);
    tokens.insert(tokens.end(), added.begin(), added.end());
    return true;
  }

  RandomText random_;
  SoakCounts& counts_;
  std::map<uint64_t, Request> requests_;
  uint64_t last_id_ = 0;
};

// A step with the Drafter's methods.
struct StepWriter {
  void Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings) {
    step.Open(id, tokens).MergeFrom(settings);
    lengths[id] = static_cast<int32_t>(tokens.size());
  }
  void Truncate(uint64_t id, int32_t length) { step.Truncate(id, lengths[id] = length); }
  void Append(uint64_t id, std::span<const int32_t> tokens) {
    step.Append(id, lengths[id], tokens);
    lengths[id] += static_cast<int32_t>(tokens.size());
  }
  void Close(uint64_t id) {
    if (lengths.erase(id) > 0) closes.push_back(id);
  }

  client::Step step;
  std::map<uint64_t, int32_t> lengths;
  std::vector<uint64_t> closes;  // Sent until a step is answered.
};

}  // namespace

void RunSessionClient(const std::stop_token& stop, const client::Connection& connection,
                      uint32_t seed, SoakCounts& counts) {
  Model model(seed, counts);
  client::Session session(connection, "session");
  StepWriter writer;
  client::Reply reply;
  const auto give_up = [&](uint64_t id) {
    model.Forget(id);
    writer.Close(id);
  };
  while (!stop.stop_requested()) {
    writer.step.Clear();
    const std::vector<uint64_t> ids = model.Change(writer);
    for (const uint64_t id : ids) writer.step.Draft(id);
    for (const uint64_t id : writer.closes) writer.step.Close(id);
    if (model.random().OneIn(200)) {
      // Applied or not, it must be safe to send again.
      session.Start(writer.step);
      session.Reset();
      ++counts.dropped_streams;
    }
    absl::Status status;
    model.Clock([&] { status = session.Send(writer.step, reply, kSoakDeadline); });
    if (!status.ok()) {
      ++counts.failed_steps;
      std::ranges::for_each(ids, give_up);
      std::this_thread::sleep_for(kSoakDeadline);
      continue;
    }
    writer.closes.clear();
    counts.lane_steps += session.on_lane() ? 1 : 0;
    for (const v1::RowError& row : reply.message().errors()) {
      counts.refused_rows +=
          row.error().code() == static_cast<int>(absl::StatusCode::kResourceExhausted) ? 1 : 0;
      give_up(row.id());
    }
    for (size_t row = 0; row < ids.size(); ++row) {
      model.Check(ids[row], reply.drafts()[row], /*may_be_empty=*/false);
    }
  }
}

void RunDrafterClient(const std::stop_token& stop, const client::Connection& connection,
                      uint32_t seed, SoakCounts& counts) {
  Model model(seed, counts);
  client::Drafter drafter(connection, {.name = "drafter", .deadline = kSoakDeadline, .log = {}});
  while (!stop.stop_requested()) {
    const std::vector<uint64_t> ids = model.Change(drafter);
    const std::vector<client::Draft>* drafts = nullptr;
    model.Clock([&] {
      drafter.Submit(ids);
      drafts = &drafter.Collect();
    });
    counts.lane_steps += drafter.on_lane() ? 1 : 0;
    for (size_t row = 0; row < ids.size(); ++row) {
      model.Check(ids[row], drafts->at(row), /*may_be_empty=*/true);
    }
  }
}

}  // namespace draftd::test
