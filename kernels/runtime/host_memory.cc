#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "kernels/runtime/memory.h"

namespace draftd {
namespace {

// An index is read and written at random, so a large one misses the TLB at nearly every access.
void PreferHugePages(void* block, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (bytes < 16 * kHugePage) return;
  const size_t lead = -reinterpret_cast<uintptr_t>(block) % kHugePage;
  madvise(static_cast<std::byte*>(block) + lead, (bytes - lead) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

// On realloc, which grows a large block by remapping its pages where new and a copy would stall.
class MallocMemory final : public Memory {
 public:
  absl::StatusOr<void*> Grow(void* block, size_t /*old_bytes*/, size_t bytes) override {
    void* grown = std::realloc(block, bytes);
    if (grown != nullptr) return grown;
    return absl::ResourceExhaustedError(absl::StrCat("the host cannot allocate ", bytes, " bytes"));
  }

  absl::StatusOr<void*> Duplicate(const void* block, size_t bytes) override {
    return Upload({static_cast<const std::byte*>(block), bytes}, bytes);
  }

  absl::StatusOr<void*> Upload(std::span<const std::byte> contents, size_t bytes) override {
    DRAFTD_ASSIGN_OR_RETURN(void* block, Grow(nullptr, 0, bytes));
    PreferHugePages(block, bytes);
    std::copy(contents.begin(), contents.end(), static_cast<std::byte*>(block));
    return block;
  }

  absl::Status Write(void* destination, std::span<const std::byte> contents) override {
    std::ranges::copy(contents, static_cast<std::byte*>(destination));
    return absl::OkStatus();
  }

  void Free(void* block) override { std::free(block); }
};

}  // namespace

Memory& HostMemory() {
  static MallocMemory memory;
  return memory;
}

}  // namespace draftd
