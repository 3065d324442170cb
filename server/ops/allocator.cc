#include "server/ops/allocator.h"

#include <malloc.h>

#include <algorithm>

namespace draftd::ops {

void ConfigureAllocator() {
  // Left alone, these two rise to 32 and 64 MiB after the first large block is freed.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  // With one arena, any thread can reuse what another has freed. Small blocks come from each
  // thread's own cache, and a steady step allocates nothing, so threads seldom meet at its lock.
  mallopt(M_ARENA_MAX, 1);
}

void MemoryTrimmer::Trim(size_t released_bytes) {
  if (released_bytes - trimmed_at_ < std::min<size_t>(budget_bytes_ / 32, 32 << 20)) return;
  trimmed_at_ = released_bytes;
  malloc_trim(0);
}

}  // namespace draftd::ops
