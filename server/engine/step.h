// One step, as the engine takes and answers it. It mirrors StepRequest and StepReply in
// proto/draftd/v1/draftd.proto, which give the meaning of each field.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/common/batch.h"
#include "server/engine/checks.h"
#include "server/engine/corpus/store.h"
#include "server/engine/draft_options.h"
#include "server/engine/limits.h"
#include "server/engine/token_counts.h"

namespace draftd {

using RequestId = uint64_t;

struct Open {
  RequestId id = 0;
  std::span<const Token> tokens;
  int32_t output_length = 0;
  DraftOptions options;
  int64_t vocab_size = kMaxVocabSize;
  std::span<const Token> hint;
  std::span<const Token> stop_tokens;
  std::span<const Token> banned_tokens;
  bool replace = false;
  CorpusKey corpus;  // With no name, the request shares nothing. Its tenant is the request's.
  Publish publish = Publish::kNever;
};

// Borrows everything from the caller.
struct StepInput {
  struct Forks {
    std::span<const RequestId> ids;
    std::span<const RequestId> parent_ids;
  };
  struct Truncates {
    std::span<const RequestId> ids;
    std::span<const int32_t> lengths;
  };
  struct Appends {
    std::span<const RequestId> ids;
    std::span<const int32_t> offsets;
    std::span<const int32_t> counts;
    std::span<const Token> tokens;
  };
  struct Drafts {
    std::span<const RequestId> ids;
    std::span<const int32_t> max_draft;
    std::span<const int32_t> tokens_left;
    std::span<const int32_t> provisional_counts;
    std::span<const Token> provisional_tokens;
    std::optional<int32_t> threshold;
    std::span<const float> draft_cost;
    std::optional<int32_t> token_budget;
    std::span<const int32_t> mask_counts;
    std::span<const int32_t> mask_words;
    std::span<const uint32_t> masks;
    bool draft_past_masks = false;
    bool explain = false;
    std::optional<RequestId> blank_id;
  };

  absl::string_view client_id;
  uint64_t sequence = 0;
  std::span<const Open> opens;
  Forks forks;
  Truncates truncates;
  Appends appends;
  Drafts drafts;
  std::span<const RequestId> closes;
  bool wait = false;
  bool last = false;
  bool timed = false;
  const Caller* caller = &kAnyone;
};

enum class Section { kOpens = 1, kForks, kTruncates, kAppends, kDrafts, kCloses };

constexpr const char* NameOf(Section section) {
  constexpr const char* kNames[] = {"opens", "forks", "truncates", "appends", "drafts", "closes"};
  return kNames[static_cast<int>(section) - 1];
}

struct ItemError {
  Section section;
  int32_t row;
  RequestId id;
  absl::Status status;
  std::optional<int32_t> length;  // Of the request's history, if there is such a request.
};

struct StepTimes {
  Nanoseconds total{0};
  BatchTimes batches;
  Nanoseconds kernels{0};  // Of the back end's time, if the step asked to be timed.
};

// Meant to be passed to step after step, so that its vectors are allocated once.
struct StepOutput {
  void Clear();

  std::vector<ItemError> errors;
  // One per row of drafts.
  std::vector<int32_t> counts;
  std::vector<int32_t> match_lengths;
  std::vector<Source> sources;
  // All drafts, end to end.
  std::vector<Token> tokens;
  // One per token if any row has a blend draft. Otherwise they may be empty.
  std::vector<int32_t> parents;
  std::vector<float> probabilities;
  // One per token, if the step asked to explain.
  std::vector<Source> origin_sources;
  std::vector<int32_t> origin_positions;

  int32_t logits_rows = 0;
  std::vector<int32_t> dead_ends;

  TokenCounts drafted;
  TokenCounts accepted;  // Of earlier drafts, by this step's appends.
  StepTimes times;
};

// Checks what makes a step meaningless as a whole: its name, the shapes of its columns, its size.
absl::Status CheckStep(const StepInput& step, const Limits& limits);
// Checks all of an open that does not depend on what the daemon holds.
absl::Status CheckOpen(const Open& open, const Limits& limits);

}  // namespace draftd
