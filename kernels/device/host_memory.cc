#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "kernels/device/memory.h"

namespace draftd {
namespace {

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
    std::copy(contents.begin(), contents.end(), static_cast<std::byte*>(block));
    return block;
  }

  void Free(void* block) override { std::free(block); }
};

}  // namespace

Memory& HostMemory() {
  static MallocMemory memory;
  return memory;
}

}  // namespace draftd
