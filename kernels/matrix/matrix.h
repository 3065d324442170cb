// A matrix that owns its elements, on the host or on a GPU.
#pragma once

#include <functional>
#include <memory>

#include "kernels/matrix/view.h"

namespace draftd {

// Move-only. Elements start uninitialised.
class Matrix {
 public:
  Matrix() = default;
  // `release` is called once, when the elements are no longer needed.
  Matrix(const MatrixView& view, std::function<void()> release);

  // Both are dense. OnGpu takes the current GPU, and is part of the CUDA library.
  static absl::StatusOr<Matrix> OnHost(Dtype dtype, int64_t rows, int64_t columns);
  static absl::StatusOr<Matrix> OnGpu(Dtype dtype, int64_t rows, int64_t columns);

  // Takes the tensor over, unless it fails.
  static absl::StatusOr<Matrix> FromDlpack(DLManagedTensor* tensor);
  // Hands the elements over. The receiver calls the tensor's deleter.
  DLManagedTensor* ToDlpack() &&;

  const MatrixView& view() const { return view_; }

 private:
  struct Releaser {
    void operator()(std::function<void()>* release) const;
  };

  MatrixView view_;
  std::unique_ptr<std::function<void()>, Releaser> release_;
};

}  // namespace draftd
