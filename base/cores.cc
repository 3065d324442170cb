#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

namespace draftd {

int UsableCores() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  int64_t cores = known ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  // The file says "max" where there is no quota, and is missing outside a container.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::clamp<int64_t>(quota / period, 1, cores);
  }
  return static_cast<int>(cores);
}

}  // namespace draftd
