// A matrix that someone else owns, on the host or on a GPU.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/matrix/layout.h"

namespace draftd {

// OK, or INVALID_ARGUMENT with the flaw as its message.
inline absl::Status StatusOf(const Flaw& flaw) {
  return flaw.empty() ? absl::OkStatus() : absl::InvalidArgumentError(flaw);
}

inline constexpr DLDevice kHost = {kDLCPU, 0};

// Plain data, which a kernel can take by value. Strides are in elements, and may be negative.
struct MatrixView {
  // With the rows end to end.
  static MatrixView Dense(const void* data, Dtype dtype, int64_t rows, int64_t columns,
                          DLDevice device = kHost) {
    return {
        static_cast<std::byte*>(const_cast<void*>(data)), dtype, rows, columns, columns, 1, device};
  }

  DRAFTD_HD std::byte* Row(int64_t row) const { return data + row * row_stride * SizeOf(dtype); }
  // Up to `count` rows, from `first` on.
  MatrixView Rows(int64_t first, int64_t count) const {
    return {Row(first),    dtype, Min(count, rows - first), columns, row_stride,
            column_stride, device};
  }

  // The bytes that a dense copy takes.
  int64_t row_bytes() const { return columns * SizeOf(dtype); }
  int64_t bytes() const { return rows * row_bytes(); }
  bool on_host() const { return device.device_type != kDLCUDA; }

  std::byte* data = nullptr;
  Dtype dtype = Dtype::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  DLDevice device = kHost;
};

// Takes a matrix, or a vector as one row. The view borrows the tensor's elements, and nothing else.
absl::StatusOr<MatrixView> FromDlpack(const DLTensor& tensor);

// A tensor that borrows a view's elements. It points into itself, so it stays where it was made.
class BorrowedTensor {
 public:
  explicit BorrowedTensor(const MatrixView& view);
  BorrowedTensor(const BorrowedTensor&) = delete;
  BorrowedTensor& operator=(const BorrowedTensor&) = delete;

  const DLTensor& operator*() const { return tensor_; }

 private:
  int64_t shape_[2];
  int64_t strides_[2];
  DLTensor tensor_;
};

// The bytes that a view's elements lie in, counted from its `data`.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

// INVALID_ARGUMENT, naming the matrix as `name`, if a size is negative or an offset overflows.
absl::StatusOr<Extent> ExtentOf(const MatrixView& view, const char* name);

// Both are on the host, and have the same shape and type.
void CopyOnHost(const MatrixView& from, const MatrixView& to);

}  // namespace draftd
