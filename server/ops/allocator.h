// Keeps the process's resident size close to what the memory budget counts.
//
// As it comes, glibc's malloc keeps what is freed, in a separate arena for each thread. With
// requests that come and go on several streams, the daemon would reach twice its budget.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstddef>

namespace draftd::ops {

// Call it before any thread starts.
inline void ConfigureAllocator() {
  // Left alone, these two rise to 32 and 64 MiB after the first large block is freed.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  // With one arena, any thread can reuse what another has freed. Small blocks come from each
  // thread's own cache, and a steady step allocates nothing, so threads seldom meet at its lock.
  mallopt(M_ARENA_MAX, 1);
}

// Gives free pages back to the system. Not thread-safe.
class MemoryTrimmer {
 public:
  explicit MemoryTrimmer(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Call it often, with MemoryBudget::released_bytes. Trimming holds up other threads' allocations,
  // so it does nothing until enough has been freed to be worth that.
  void Trim(size_t released_bytes) {
    if (released_bytes - trimmed_at_ < std::min<size_t>(budget_bytes_ / 32, 32 << 20)) return;
    trimmed_at_ = released_bytes;
    malloc_trim(0);
  }

 private:
  const size_t budget_bytes_;
  size_t trimmed_at_ = 0;
};

}  // namespace draftd::ops
