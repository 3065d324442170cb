// Writing a step and reading its reply, row by row. draftd.proto gives the meaning of each part.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd::client {

// What a row of drafts may set beyond the request's options.
struct DraftRow {
  int32_t max_draft = 0;
  int32_t tokens_left = std::numeric_limits<int32_t>::max();
  std::span<const int32_t> provisional;
  // A grammar's masks for each depth of the draft and one more, end to end.
  int32_t mask_words = 0;
  std::span<const uint32_t> masks;
};

// One request's part in a forward pass, with what the model expected.
struct ForwardPass {
  // The draft that it verified, which may be empty. A parent is -1 for the history.
  std::span<const int32_t> tokens;
  std::span<const int32_t> parents;
  // A forecast after the history, and then one after each of those tokens. Each is the 8 likeliest
  // tokens, or fewer, with their logits before any temperature, penalty or mask.
  std::span<const int32_t> top_tokens;
  std::span<const float> top_logits;
  // It is not the model's pass, but that of the engine's own drafter along the chain that it has
  // just drafted. `tokens` are then that chain but for its last.
  bool is_heads = false;
};

// The calls may come in any order: the daemon applies opens, forks, truncates, appends, forecasts,
// drafts and closes, in that order.
class Step {
 public:
  // The rest of the request's settings go in the message returned.
  v1::Open& Open(uint64_t id, std::span<const int32_t> prompt);
  void Fork(uint64_t id, uint64_t parent_id);
  void Truncate(uint64_t id, int32_t length);
  void Append(uint64_t id, int32_t offset, std::span<const int32_t> tokens);
  // `length` is that of the history when the pass began.
  void Forecast(uint64_t id, int32_t length, const ForwardPass& pass);
  // Use one of these two forms for all the rows of a step.
  void Draft(uint64_t id);
  void Draft(uint64_t id, const DraftRow& row);
  void Close(uint64_t id);

  void Clear() { message_.Clear(); }
  // For the step's other fields, and for filling whole columns at once.
  v1::StepRequest& message() { return message_; }

 private:
  v1::StepRequest message_;
};

// Borrows from its Reply.
struct Draft {
  std::span<const int32_t> tokens;
  // One for each token. Both may be empty if the request's policy is not blend.
  std::span<const int32_t> parents;
  std::span<const float> probabilities;
  int32_t match_length = 0;
  v1::Source source = v1::SOURCE_NONE;
  bool dead_end = false;  // The mask after it allows nothing.
  // If they were asked for and its grammar is in use: a mask for each of its rows of logits.
  int32_t mask_words = 0;
  std::span<const uint32_t> masks;
};

class Reply {
 public:
  Reply() = default;
  Reply(Reply&&) = default;
  Reply& operator=(Reply&&) = default;

  // One for each row of drafts in the step, in order.
  const std::vector<Draft>& drafts() const { return drafts_; }
  // The first row that failed, if any did. All of them are in message().errors().
  absl::Status FirstError() const;
  const v1::StepReply& message() const { return message_; }

 private:
  friend class Session;

  // Returns the step's refusal, if any. Fills drafts_, unless the columns do not fit `rows`.
  absl::Status Unpack(int rows);

  v1::StepReply message_;
  std::vector<Draft> drafts_;
};

}  // namespace draftd::client
