// A step's reply, as the client core reads it. draftd.proto gives each part's meaning.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/core/error.h"

namespace draftd::client::core {

struct DraftColumns {
  // Adds empty drafts until there are `rows`.
  void Pad(size_t rows);

  // A value for each row.
  std::vector<int32_t> counts;
  std::vector<int32_t> match_lengths;
  std::vector<int32_t> sources;
  // A value for each token, with the rows end to end. The last two may both be empty.
  std::vector<int32_t> tokens;
  std::vector<int32_t> parents;
  std::vector<float> probabilities;
  std::vector<int32_t> dead_ends;  // Rows.
  // The first two have a value for each row, or are empty.
  std::vector<int32_t> mask_counts;
  std::vector<int32_t> mask_words;
  std::vector<uint32_t> masks;
};

// Whether the columns of masks are empty, or share `words` among `rows`.
bool MasksFit(std::span<const int32_t> mask_counts, std::span<const int32_t> mask_words,
              size_t words, size_t rows);

// The most that the daemon takes in one step.
struct StepLimits {
  size_t rows = 1 << 16;  // In each section.
  size_t bytes = INT32_MAX;
};

struct RowError {
  enum class Section : uint8_t { kOpens = 1, kDrafts = 5, kCloses = 6 };

  Section section{};
  uint64_t wire_id = 0;
  Error error;
};

struct Reply {
  // `message` may be any bytes. Returns the daemon's refusal of the step; or INTERNAL, unless it is
  // a reply to step `sequence` whose columns fit each other and `rows`.
  Error Parse(std::string_view message, uint64_t sequence, size_t rows);

  uint64_t instance_id = 0;
  std::vector<RowError> errors;
  std::vector<RowError> grammar_errors;
  DraftColumns drafts;
  std::optional<StepLimits> limits;  // Unset if the step did not ask, or the daemon is too old.
};

}  // namespace draftd::client::core
