// An array that owns its memory and pays for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "base/status_macros.h"
#include "kernels/runtime/memory.h"
#include "kernels/runtime/memory_budget.h"

namespace draftd {

// Where buffers get memory, and who is charged. Both must outlive the buffers.
struct Heap {
  Memory* memory;
  MemoryBudget* budget;
};

// The capacity for an array that needs `count` elements now. A quarter more keeps both the copying
// and the unused tail small. It is a multiple of 4, for the kernels' 16-byte loads of tokens.
constexpr size_t WithHeadroom(size_t count) {
  return (count + std::max<size_t>(count / 4, 256)) / 4 * 4;
}

// Move-only. Elements start uninitialised, and the host may touch them only if the memory is its
// own. A failed call changes nothing. Memory's rules on running batches apply.
template <typename T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit Buffer(Heap heap) : heap_(heap), block_(nullptr, Deleter{heap.memory}) {}

  // Makes room for `count` elements, with headroom if it has to grow. Keeps the contents.
  absl::Status Reserve(size_t count) {
    return count <= capacity() ? absl::OkStatus() : Grow(WithHeadroom(count));
  }
  absl::Status ReserveExactly(size_t count) {
    return count <= capacity() ? absl::OkStatus() : Grow(count);
  }

  // A buffer of `capacity` elements that starts with `contents`, from the host.
  static absl::StatusOr<Buffer> Upload(Heap heap, std::span<const T> contents, size_t capacity) {
    return Make(heap, capacity * sizeof(T),
                [&](size_t bytes) { return heap.memory->Upload(std::as_bytes(contents), bytes); });
  }

  // Copies `contents` from the host to element `offset` of a buffer that came from Upload.
  absl::Status Write(size_t offset, std::span<const T> contents) {
    return heap_.memory->Write(data() + offset, std::as_bytes(contents));
  }

  absl::StatusOr<Buffer> Clone() const {
    return Make(heap_, bytes(),
                [&](size_t bytes) { return heap_.memory->Duplicate(data(), bytes); });
  }

  Heap heap() const { return heap_; }
  T* data() const { return block_.get(); }
  size_t bytes() const { return charge_.bytes(); }
  size_t capacity() const { return bytes() / sizeof(T); }

 private:
  struct Deleter {
    void operator()(T* block) const { memory->Free(block); }
    Memory* memory;
  };

  // Out of line, since each row of each step reserves several times, and seldom grows.
  [[gnu::cold, gnu::noinline]] absl::Status Grow(size_t count) {
    const size_t grown_bytes = count * sizeof(T);
    DRAFTD_ASSIGN_OR_RETURN(auto charge, heap_.budget->Take(grown_bytes - bytes()));
    DRAFTD_ASSIGN_OR_RETURN(void* grown, heap_.memory->Grow(data(), bytes(), grown_bytes));
    static_cast<void>(block_.release());  // Grow has freed it.
    block_.reset(static_cast<T*>(grown));
    charge_.Add(std::move(charge));
    return absl::OkStatus();
  }

  template <typename Allocate>
  static absl::StatusOr<Buffer> Make(Heap heap, size_t bytes, Allocate allocate) {
    Buffer buffer(heap);
    if (bytes == 0) return buffer;
    DRAFTD_ASSIGN_OR_RETURN(buffer.charge_, heap.budget->Take(bytes));
    DRAFTD_ASSIGN_OR_RETURN(void* block, allocate(bytes));
    buffer.block_.reset(static_cast<T*>(block));
    return buffer;
  }

  Heap heap_;
  MemoryBudget::Charge charge_;
  std::unique_ptr<T, Deleter> block_;
};

}  // namespace draftd
