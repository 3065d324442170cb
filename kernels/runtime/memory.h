// Raw memory of one kind: the host's or a GPU's. Most code wants Buffer instead.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"

namespace draftd {

// Thread-safe. Blocks are aligned to 16 bytes or more. The effect of each call is in place for any
// batch that starts after it returns. No batch that uses a block may be running when the block is
// resized or freed. A failed call leaves the blocks that it was given as they were.
class Memory {
 public:
  virtual ~Memory() = default;

  // Returns a block of `bytes` that starts with the `old_bytes` of `block`, which may be null, and
  // takes its place. Does not wait for the device.
  virtual absl::StatusOr<void*> Grow(void* block, size_t old_bytes, size_t bytes) = 0;

  // Returns a copy of `block`. Does not wait for the device.
  virtual absl::StatusOr<void*> Duplicate(const void* block, size_t bytes) = 0;

  // Returns a block of `bytes` that starts with `contents`, from the host. Waits for the copy,
  // which runs beside the batches and does not hold them up.
  virtual absl::StatusOr<void*> Upload(std::span<const std::byte> contents, size_t bytes) = 0;

  // Copies more from the host into a block that came from Upload, in the same way.
  virtual absl::Status Write(void* destination, std::span<const std::byte> contents) = 0;

  virtual void Free(void* block) = 0;
};

// The process's own memory.
Memory& HostMemory();

}  // namespace draftd
