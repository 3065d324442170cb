// Follows a request's output through its grammar: how far it has been checked, and what went wrong.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/core/step.h"
#include "server/grammar/matcher.h"
#include "server/grammar/store.h"
#include "server/request/last_draft.h"

namespace draftd {

// Whatever goes wrong with a grammar, its request goes on without it. Not thread-safe.
class GrammarTracker {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // For an open that has a grammar. The only error is NOT_FOUND, for its vocabulary.
  static absl::StatusOr<std::unique_ptr<GrammarTracker>> Create(grammar::Store& store,
                                                                const Open& open,
                                                                MemoryBudget& budget);
  std::unique_ptr<GrammarTracker> Fork() const;

  // To be told whenever the output is cut.
  void Truncate(int32_t output_length);

  // For a request that is about to be closed. Its grammar need not be compiled any more.
  void GiveUp() { Fail(absl::CancelledError("the request is being closed")); }

  void AwaitCompiled(TimePoint deadline) const;
  // Returns the matcher at the end of `output`. The caller may push more, and must then call
  // Check. Null if the grammar is not compiled yet, has failed, or is still far behind at the
  // deadline.
  grammar::Matcher* Follow(std::span<const Token> output, TimePoint deadline);
  // Charges for what the matcher has grown by. False if the grammar has failed.
  bool Check();

  // Adds the mask of what may follow `output`, and then `path`.
  absl::Status AddMask(std::span<const Token> output, std::span<const Token> path,
                       TimePoint deadline, Masks& masks);

  // Why the grammar is of no help, unless that has been told or is only a matter of time.
  absl::Status TakeError() {
    return std::exchange(unreported_, false) ? status_ : absl::OkStatus();
  }

  // The draft as the engine got it, which is not the one that the back end made.
  LastDraft& sent() { return sent_; }

 private:
  explicit GrammarTracker(MemoryBudget& budget) : budget_(budget) {}

  absl::Status PayForMatcher();
  // For good.
  void Fail(absl::Status cause);

  MemoryBudget& budget_;
  std::shared_ptr<const grammar::Compilation> compilation_;  // Null once it has failed.
  std::vector<Token> start_after_;
  std::optional<grammar::Matcher> matcher_;
  MemoryBudget::Charge charge_;
  int32_t followed_ = 0;  // Tokens of the output. After an illegal append, the next is that token.
  absl::Status status_;
  bool unreported_ = false;
  LastDraft sent_;
};

}  // namespace draftd
