// Keeps the process's resident size close to what the memory budget counts.
//
// As it comes, glibc's malloc keeps what is freed, in a separate arena for each thread. With
// requests that come and go on several streams, the daemon would reach twice its budget.
#pragma once

#include <cstddef>

namespace draftd::ops {

// Call it before any thread starts.
void ConfigureAllocator();

// Gives free pages back to the system. Not thread-safe.
class MemoryTrimmer {
 public:
  explicit MemoryTrimmer(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Call it often, with MemoryBudget::released_bytes. Trimming holds up other threads' allocations,
  // so it does nothing until enough has been freed to be worth that.
  void Trim(size_t released_bytes);

 private:
  const size_t budget_bytes_;
  size_t trimmed_at_ = 0;
};

}  // namespace draftd::ops
