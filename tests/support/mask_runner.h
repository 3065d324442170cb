// Runs the mask kernel of either back end on memory of its own kind.
#pragma once

#include <cstring>
#include <deque>
#include <string>

#include "kernels/mask/apply_cpu.h"
#include "kernels/matrix/matrix.h"
#include "tests/support/backend_test.h"

#ifdef DRAFTD_WITH_CUDA
#include <cuda_runtime_api.h>

#include "kernels/mask/apply_cuda.h"
#endif

namespace draftd::test {

class MaskRunner {
 public:
  explicit MaskRunner(const std::string& backend) : gpu_(backend == "cuda") {}

  DLDevice device() const { return gpu_ ? DLDevice{kDLCUDA, 0} : kHost; }

  // Lasts as long as the runner. It is no larger than asked for, so a sanitizer sees any overrun.
  std::byte* Allocate(int64_t bytes) {
    auto allocate = Matrix::OnHost;
#ifdef DRAFTD_WITH_CUDA
    if (gpu_) allocate = Matrix::OnGpu;
#endif
    return blocks_.emplace_back(allocate(Dtype::kFloat16, 1, CeilDiv<int64_t>(bytes, 2)).value())
        .view()
        .data;
  }

  void Copy(void* to, const void* from, size_t bytes) const {
#ifdef DRAFTD_WITH_CUDA
    if (gpu_) {
      ASSERT_EQ(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), cudaSuccess);
      ASSERT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
      return;
    }
#endif
    std::memcpy(to, from, bytes);
  }

  // Null for no values.
  template <typename T>
  T* Put(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    std::byte* const block = Allocate(values.size() * sizeof(T));
    Copy(block, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(block);
  }

  absl::Status Apply(mask::Job job) const {
    job.logits.device = job.masks.device = device();
#ifdef DRAFTD_WITH_CUDA
    if (gpu_) return mask::LaunchApply(job, nullptr);
#endif
    return mask::ApplyOnCpu(job);
  }

 private:
  bool gpu_;
  std::deque<Matrix> blocks_;
};

}  // namespace draftd::test
