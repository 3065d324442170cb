#include "kernels/automaton/step_cpu.h"

#include "kernels/automaton/step.h"

namespace draftd::automaton {

void StepOnCpu(const BatchView& batch) {
  for (int32_t i = 0; i < batch.row_count; ++i) {
    if (batch.rows[i].index == IndexKind::kAutomaton) StepRow<SingleLane>(batch, i);
  }
}

}  // namespace draftd::automaton
