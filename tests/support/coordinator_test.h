// A fixture with a coordinator, and short ways to talk to it.
#pragma once

#include <memory>
#include <vector>

#include "server/coordinator/coordinator.h"
#include "server/coordinator/step_builder.h"
#include "tests/support/backend_test.h"

namespace draftd::test {

// With matches of 2 or more and drafts of 3, its draft is 13 14 15.
inline const Tokens kLoop = {11, 12, 13, 14, 15, 16, 11, 12};

inline Tokens DraftAt(const StepOutput& output, size_t row) {
  auto begin = output.tokens.begin();
  for (size_t i = 0; i < row; ++i) begin += output.counts.at(i);
  return {begin, begin + output.counts.at(row)};
}

class CoordinatorTest : public BackendTest {
 protected:
  static constexpr char kClient[] = "engine";

  // Made at first use, so a test can change options_ before.
  Coordinator& coordinator() {
    if (!coordinator_) coordinator_ = Coordinator::Create(MakeBackend(), options_).value();
    return *coordinator_;
  }

  // The next use makes a new one.
  void Stop() { coordinator_ = nullptr; }
  virtual std::unique_ptr<Backend> MakeBackend() { return NewBackend(); }

  // The step as a whole must be accepted; its rows may fail.
  StepOutput Send(const StepInput& step) {
    StepOutput output;
    EXPECT_OK(coordinator().Step(step, output));
    return output;
  }

  // The same, waiting for indexes.
  StepOutput Send(const StepBuilder& builder, absl::string_view client = kClient) {
    StepInput step = builder.Build(client);
    step.wait = true;
    return Send(step);
  }

  // Every row must succeed.
  StepOutput Apply(const StepBuilder& builder, absl::string_view client = kClient) {
    StepOutput output = Send(builder, client);
    for (const ItemError& error : output.errors) ADD_FAILURE() << error.status;
    return output;
  }

  // Exactly one row must fail.
  absl::Status Refusal(const StepBuilder& builder) {
    const StepOutput output = Send(builder);
    EXPECT_EQ(output.errors.size(), 1);
    return output.errors.empty() ? absl::OkStatus() : output.errors.front().status;
  }

  Tokens Draft(RequestId id, const StepBuilder::DraftSettings& row = {3},
               absl::string_view client = kClient) {
    return DraftAt(Apply(StepBuilder().Draft(id, row), client), 0);
  }

  void Append(RequestId id, const Tokens& tokens) {
    Apply(StepBuilder().Append(id, Info(id).length, tokens));
  }

  RequestInfo Info(RequestId id) { return coordinator().Inspect(kClient, id).value().front(); }

  CoordinatorOptions options_;

 private:
  std::unique_ptr<Coordinator> coordinator_;
};

// Runs `body(policy)` for both exact policies.
template <typename Body>
void ForExactPolicies(Body body) {
  for (const PolicyId policy : {PolicyId::kNgram, PolicyId::kAutomaton}) {
    SCOPED_TRACE(policy == PolicyId::kNgram ? "ngram" : "automaton");
    body(policy);
  }
}

// Opens with matches of 2 or more, in place of any request with that id.
inline Open Reopen(RequestId id, const Tokens& tokens, PolicyId policy) {
  return {
      .id = id, .tokens = tokens, .options = {.policy = policy, .min_ngram = 2}, .replace = true};
}

}  // namespace draftd::test
