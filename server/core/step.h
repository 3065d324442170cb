// One step and its answer, as plain types with no Protobuf in them. They mirror StepRequest and
// StepReply in proto/draftd/v1/draftd.proto, which give the meaning of each field.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/batch/row.h"
#include "server/core/checks.h"
#include "server/core/corpus_key.h"
#include "server/core/draft_options.h"
#include "server/core/forecasts.h"
#include "server/core/grammar_spec.h"
#include "server/core/limits.h"
#include "server/core/step_times.h"
#include "server/core/tenants.h"
#include "server/core/token_counts.h"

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
  std::optional<GrammarSpec> grammar;
  std::optional<VocabularySpec> vocabulary;  // Only with a grammar.
  absl::string_view name;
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
    bool want_masks = false;
  };

  absl::string_view client_id;
  uint64_t sequence = 0;
  std::span<const Open> opens;
  Forks forks;
  Truncates truncates;
  Appends appends;
  ForecastColumns forecasts;
  ForecastColumns head_forecasts;
  Drafts drafts;
  std::span<const RequestId> closes;
  bool wait = false;
  bool last = false;
  bool timed = false;
  const Caller* caller = &kAnyone;
};

// The places that rows of logits are for, as MaskPositions in mask.proto. Borrows everything.
struct MaskPositions {
  absl::string_view client_id;
  uint64_t sequence = 0;
  std::span<const RequestId> ids;
  std::span<const int32_t> lengths;
  std::span<const int32_t> path_counts;
  std::span<const Token> path_tokens;
};

// Masks of equal width, end to end.
struct Masks {
  int32_t width = 0;
  std::vector<uint32_t> words;
};

enum class Section {
  kOpens = 1,
  kForks,
  kTruncates,
  kAppends,
  kDrafts,
  kCloses,
  kForecasts,
  kHeadForecasts
};

constexpr const char* NameOf(Section section) {
  constexpr const char* kNames[] = {"opens",  "forks",  "truncates", "appends",
                                    "drafts", "closes", "forecasts", "head_forecasts"};
  return kNames[static_cast<int>(section) - 1];
}

struct ItemError {
  Section section;
  int32_t row;
  RequestId id;
  absl::Status status;
  std::optional<int32_t> length;  // Of the request's history, if there is such a request.
};

// Meant to be passed to step after step, so that its vectors are allocated once.
struct StepOutput {
  void Clear();

  std::vector<ItemError> errors;
  std::vector<ItemError> grammar_errors;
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
  // If the step asked for masks: the first two have one per row.
  std::vector<int32_t> mask_counts;
  std::vector<int32_t> mask_words;
  std::vector<uint32_t> masks;

  uint64_t last_change = 0;

  TokenCounts drafted;
  TokenCounts accepted;  // Of earlier drafts, by this step's appends.
  ForecastCounts forecasts;
  StepTimes times;
};

// Checks what makes a step meaningless as a whole: its name, the shapes of its columns, its size.
absl::Status CheckStep(const StepInput& step, const Limits& limits);
// Checks all of an open that depends neither on its policy nor on what the daemon holds.
absl::Status CheckOpen(const Open& open, const Limits& limits);
// Checks that the columns fit each other.
absl::Status CheckMaskPositions(const MaskPositions& positions);

}  // namespace draftd
