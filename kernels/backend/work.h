// One step's rows, on the host: what a back end takes, and where it leaves the results.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/batch/row.h"

namespace draftd {

// Offsets in the rows refer to this Work's own arrays. Meant to be cleared and filled again, so
// that a steady step allocates nothing.
struct Work {
  void Clear() {
    rows.clear();
    outcomes.clear();
    payload.clear();
    drafts.clear();
    nodes.clear();
    feeds.clear();
    likeliest_tokens.reset();
    threshold_tokens.reset();
    kernel_time.reset();
  }

  // An estimate of its time on a back end, in units of about one token stored.
  int64_t Cost() const;

  BatchView view() {
    return {rows.data(),   outcomes.data(), payload.data(),
            drafts.data(), nodes.data(),    static_cast<int32_t>(rows.size())};
  }

  std::vector<Row> rows;
  std::vector<Outcome> outcomes;  // One per row.
  std::vector<Token> payload;
  std::vector<Token> drafts;
  std::vector<blend::Node> nodes;  // As many as drafts, or none if no row is blend's.
  // Applied after all the drafts of the batch, whichever step they are in.
  std::vector<blend::Feed> feeds;
  // The most tokens in all blend drafts together, given to the likeliest.
  std::optional<int32_t> likeliest_tokens;
  // After that, the most draft tokens in all rows together, given out in row order.
  std::optional<int32_t> threshold_tokens;
  // If it is set, the back end puts there how long the whole batch's kernels ran.
  std::optional<Nanoseconds> kernel_time;
};

}  // namespace draftd
