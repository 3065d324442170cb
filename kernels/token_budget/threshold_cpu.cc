#include "kernels/token_budget/threshold_cpu.h"

namespace draftd::token_budget {

void ApplyThresholdOnCpu(const BatchView& batch, const Quota& quota) {
  int32_t drafted = 0;
  for (int32_t i = quota.row_begin; i < quota.row_end; ++i) {
    const int32_t length = batch.outcomes[i].draft_length;
    batch.outcomes[i].draft_length = ThresholdShare(quota, drafted, length);
    drafted += length;
  }
}

}  // namespace draftd::token_budget
