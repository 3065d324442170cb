#include "kernels/token_budget/apply_cpu.h"

#include "kernels/token_budget/likeliest.h"

namespace draftd::token_budget {
namespace {

void KeepLikeliest(const BatchView& batch, const Quota& quota) {
  const auto count = [&](uint32_t probability) {
    int32_t total = 0;
    for (int32_t row = quota.row_begin; row < quota.row_end; ++row) {
      total += CountAtLeast(batch, row, probability);
    }
    return total;
  };
  const uint32_t cut_off = FindCutOff(quota, count);
  CutRows(batch, quota, quota.row_begin, quota.row_end, cut_off, count(cut_off + 1));
}

void ApplyThreshold(const BatchView& batch, const Quota& quota) {
  int32_t drafted = 0;
  for (int32_t i = quota.row_begin; i < quota.row_end; ++i) {
    const int32_t length = batch.outcomes[i].draft_length;
    batch.outcomes[i].draft_length = ThresholdShare(quota, drafted, length);
    drafted += length;
  }
}

}  // namespace

void ApplyOnCpu(const BatchView& step, std::optional<int32_t> likeliest_tokens,
                std::optional<int32_t> threshold_tokens) {
  if (likeliest_tokens) KeepLikeliest(step, {0, step.row_count, *likeliest_tokens});
  if (threshold_tokens) ApplyThreshold(step, {0, step.row_count, *threshold_tokens});
}

}  // namespace draftd::token_budget
