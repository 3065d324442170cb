#include "kernels/backend/work.h"

#include "kernels/ngram/rule.h"

namespace draftd {

int64_t Work::Cost() const {
  constexpr int64_t kRowCost = 32;
  constexpr int64_t kQueryCost = 8;
  constexpr int64_t kScannedTokensPerUnit = 64;
  auto cost = static_cast<int64_t>(payload.size());
  for (const Row& row : rows) {
    cost += kRowCost + (ngram::DraftsByScan(row) ? row.length / kScannedTokensPerUnit : 0);
    if (row.method == Method::kBlend) cost += kQueryCost * row.max_draft;
  }
  return cost;
}

}  // namespace draftd
