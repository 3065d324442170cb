// A step's reply, as the client core reads it. draftd.proto gives each part's meaning.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "client/core/columns.h"
#include "client/core/error.h"

namespace draftd::client::core {

// The drafts of a step. A `Column` either owns its values or borrows them.
template <template <typename> class Column>
struct BasicDraftColumns {
  // Whether the columns fit each other, and a step with that many rows.
  bool Fit(size_t rows) const {
    return counts.size() == rows && match_lengths.size() == rows && sources.size() == rows &&
           (parents.empty() || parents.size() == tokens.size()) &&
           probabilities.size() == parents.size() &&
           std::ranges::all_of(counts, [](int32_t count) { return count >= 0; }) &&
           std::accumulate(counts.begin(), counts.end(), size_t{0}) == tokens.size() &&
           MasksFit(rows) && std::ranges::all_of(dead_ends, [&](int32_t row) {
             return static_cast<size_t>(row) < rows;
           });
  }

  // Whether the columns of masks are empty, or share their words among `rows`.
  bool MasksFit(size_t rows) const {
    if (mask_words.size() != mask_counts.size()) return false;
    size_t words = masks.size();
    for (size_t row = 0; row < mask_counts.size(); ++row) {
      const auto taken = static_cast<size_t>(int64_t{mask_counts[row]} * mask_words[row]);
      if (mask_counts[row] < 0 || mask_words[row] < 0 || taken > words) return false;
      words -= taken;
    }
    return words == 0 && (mask_counts.empty() || mask_counts.size() == rows);
  }

  // A value for each row.
  Column<int32_t> counts;
  Column<int32_t> match_lengths;
  Column<int32_t> sources;
  // A value for each token, with the rows end to end. The last two may both be empty.
  Column<int32_t> tokens;
  Column<int32_t> parents;
  Column<float> probabilities;
  Column<int32_t> dead_ends;  // Rows.
  // The first two have a value for each row, or are empty.
  Column<int32_t> mask_counts;
  Column<int32_t> mask_words;
  Column<uint32_t> masks;
};

struct DraftColumns : BasicDraftColumns<OwnedColumn> {
  // Adds empty drafts until there are `rows`.
  void Pad(size_t rows);
};

// The most that the daemon takes in one step.
struct StepLimits {
  size_t rows = 1 << 16;  // In each section.
  size_t bytes = INT32_MAX;
  size_t head_forecasts = 0;  // In a row.
};

struct RowError {
  enum class Section : uint8_t {
    kOpens = 1,
    kTruncates = 3,
    kAppends = 4,
    kDrafts = 5,
    kCloses = 6,
    kForecasts = 7,
    kHeadForecasts = 8
  };

  Section section{};
  uint64_t wire_id = 0;
  Error error;
};

struct Reply {
  // `message` may be any bytes. Returns the daemon's refusal of the step; or INTERNAL, unless it is
  // a reply to step `sequence` whose columns fit each other and `rows`.
  Error Parse(std::string_view message, uint64_t sequence, size_t rows);

  uint64_t instance_id = 0;
  uint64_t last_change = 0;
  std::vector<RowError> errors;
  std::vector<RowError> grammar_errors;
  DraftColumns drafts;
  std::optional<StepLimits> limits;  // Unset if the step did not ask, or the daemon is too old.
};

}  // namespace draftd::client::core
