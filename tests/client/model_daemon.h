// A plain model of a daemon, behind the client core's Transport, on a clock that only tests move.
//
// It reads and writes messages with Protobuf's generated classes, so it also checks the core's own
// encoding.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "client/core/transport.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd::test {

namespace core = client::core;

struct FakeTimer final : core::Timer {
  core::Clock::time_point Now() const override { return now; }
  void SleepUntil(core::Deadline deadline) override { now = std::max(now, deadline); }

  core::Clock::time_point now{std::chrono::hours(1)};
};

class ModelDaemon final : public core::Transport {
 public:
  using Text = std::vector<int32_t>;

  // A draft that almost no other history has.
  static Text DraftFor(const Text& history) {
    uint32_t hash = 0;
    for (const int32_t token : history) hash = hash * 31 + token + 1;
    return {static_cast<int32_t>(history.size()), static_cast<int32_t>(hash >> 1)};
  }

  explicit ModelDaemon(FakeTimer& timer) : timer_(timer) {}

  void Restart() {
    ++instance_id_;
    histories.clear();
    BreakStream();
  }
  void BreakStream() { broken_ = connected_; }

  void Send(std::string_view bytes) override {
    EXPECT_FALSE(reply_) << "two steps are unanswered";
    broken_ |= !running;
    connected_ = true;
    if (broken_) return;
    EXPECT_LE(bytes.size(), max_bytes);
    EXPECT_TRUE(last_step.ParseFromString(std::string(bytes)));
    reply_ = Answer(last_step).SerializeAsString();
    due_ = timer_.now + latency;
  }

  core::Arrival Receive(std::string& reply, core::Deadline deadline) override {
    if (broken_) return core::Arrival::Broken({failure, "the model's stream broke"});
    timer_.SleepUntil(std::min(due_, deadline));
    if (timer_.now < due_) return {};
    reply = *std::exchange(reply_, std::nullopt);
    return core::Arrival::Reply(due_);
  }

  void Close() override {
    reply_.reset();
    broken_ = connected_ = false;
  }

  bool running = true;
  core::Code failure = core::Code::kUnavailable;
  core::Duration latency = std::chrono::microseconds(50);
  int max_rows = 1000;
  size_t max_bytes = 1 << 20;
  bool tells_limits = true;
  int grammar_seconds = 10;
  size_t longest_prompt = 1 << 20;

  std::map<uint64_t, Text> histories;  // By wire id.
  std::vector<Text> closed;
  v1::StepRequest last_step;
  int refusals = 0;

 private:
  v1::StepReply Answer(const v1::StepRequest& step) {
    v1::StepReply reply;
    reply.set_instance_id(instance_id_);
    reply.set_sequence(step.sequence());
    if (step.want_limits() && tells_limits) {
      reply.mutable_limits()->set_grammar_seconds(grammar_seconds);
      reply.mutable_limits()->set_max_step_rows(max_rows);
      reply.mutable_limits()->set_max_message_bytes(static_cast<int32_t>(max_bytes));
    }
    if (std::max({step.opens_size(), step.truncates().ids_size(), step.appends().ids_size(),
                  step.drafts().ids_size(), step.closes_size()}) > max_rows) {
      ++refusals;
      reply.mutable_refusal()->set_code(static_cast<int32_t>(core::Code::kResourceExhausted));
      return reply;
    }
    ApplyChanges(step, reply);
    for (const uint64_t id : step.drafts().ids()) {
      const Text draft = id == 0 || !histories.contains(id) ? Text() : DraftFor(histories[id]);
      v1::DraftResults& drafts = *reply.mutable_drafts();
      drafts.add_counts(static_cast<int32_t>(draft.size()));
      drafts.add_match_lengths(0);
      drafts.add_sources(0);
      drafts.mutable_tokens()->Add(draft.begin(), draft.end());
    }
    for (const uint64_t id : step.closes()) {
      if (auto node = histories.extract(id)) closed.push_back(std::move(node.mapped()));
    }
    return reply;
  }

  void ApplyChanges(const v1::StepRequest& step, v1::StepReply& reply) {
    for (const v1::Open& open : step.opens()) {
      EXPECT_FALSE(histories.contains(open.id()));
      if (open.tokens_size() <= static_cast<int>(longest_prompt)) {
        histories[open.id()] = {open.tokens().begin(), open.tokens().end()};
        continue;
      }
      v1::RowError& error = *reply.add_errors();
      error.set_section(v1::RowError::SECTION_OPENS);
      error.set_id(open.id());
      error.mutable_error()->set_code(static_cast<int32_t>(core::Code::kInvalidArgument));
    }
    for (int row = 0; row < step.truncates().ids_size(); ++row) {
      Text& history = histories.at(step.truncates().ids(row));
      EXPECT_LT(step.truncates().lengths(row), std::ssize(history));
      history.resize(step.truncates().lengths(row));
    }
    auto tokens = step.appends().tokens().begin();
    for (int row = 0; row < step.appends().ids_size(); tokens += step.appends().counts(row++)) {
      Text& history = histories.at(step.appends().ids(row));
      EXPECT_EQ(step.appends().offsets(row), std::ssize(history));
      history.insert(history.end(), tokens, tokens + step.appends().counts(row));
    }
  }

  FakeTimer& timer_;
  uint64_t instance_id_ = 1;
  bool connected_ = false;
  bool broken_ = false;
  std::optional<std::string> reply_;
  core::Deadline due_;
};

}  // namespace draftd::test
