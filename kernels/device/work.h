// One step's rows, on the host: what a back end takes, and where it leaves the results.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/common/batch.h"

namespace draftd {

// Offsets in the rows refer to this Work's own arrays. Meant to be cleared and filled again, so
// that a steady step allocates nothing.
struct Work {
  void Clear() {
    rows.clear();
    outcomes.clear();
    payload.clear();
    drafts.clear();
    threshold_tokens.reset();
  }

  BatchView view() {
    return {rows.data(), outcomes.data(), payload.data(), drafts.data(),
            static_cast<int32_t>(rows.size())};
  }

  std::vector<Row> rows;
  std::vector<Outcome> outcomes;  // One per row.
  std::vector<Token> payload;
  std::vector<Token> drafts;
  // The most draft tokens in all rows together, given out in row order.
  std::optional<int32_t> threshold_tokens;
};

}  // namespace draftd
