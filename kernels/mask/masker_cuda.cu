#include <algorithm>

#include "kernels/mask/apply_cuda.h"
#include "kernels/mask/masker.h"
#include "kernels/matrix/host_copier.h"
#include "kernels/matrix/matrix.h"
#include "kernels/runtime/staging.cuh"

namespace draftd::mask {
namespace {

class CudaMasker final : public Masker {
 public:
  explicit CudaMasker(int ordinal) : device_{kDLCUDA, ordinal} {}

  absl::Status Apply(const Job& job) override {
    DRAFTD_RETURN_IF_ERROR(CheckPlaces(job));
    DRAFTD_RETURN_IF_ERROR(Check(job));
    if (job.logits.rows == 0) return absl::OkStatus();
    DRAFTD_CUDA_TRY(cudaSetDevice(device_.device_id));
    DRAFTD_ASSIGN_OR_RETURN(Job staged, StageArrays(job));
    DRAFTD_ASSIGN_OR_RETURN(staged.masks, Room(masks_, job.masks));
    DRAFTD_RETURN_IF_ERROR(copier_.Upload(job.masks, staged.masks));
    if (job.logits.on_host()) {
      DRAFTD_ASSIGN_OR_RETURN(staged.logits, Room(logits_, job.logits));
      DRAFTD_RETURN_IF_ERROR(copier_.RoundTrip(
          job.logits, staged.logits, [&](int64_t first, int64_t count, cudaStream_t stream) {
            return LaunchApply(staged.Rows(first, count), stream);
          }));
    } else {
      absl::Status status = LaunchApply(staged, stream_.get());
      status.Update(CudaStatus(cudaStreamSynchronize(stream_.get()), "masking"));
      DRAFTD_RETURN_IF_ERROR(status);
    }
    if (job.has_allowed != nullptr) {
      std::copy_n(staged.has_allowed, job.logits.rows, job.has_allowed);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CheckPlaces(const Job& job) const {
    if (job.logit_rows != nullptr || job.mask_rows != nullptr || !job.masks.on_host()) {
      return absl::InvalidArgumentError("masks must be on the host, and rows in a matrix");
    }
    if (job.logits.on_host() || job.logits.device.device_id == device_.device_id) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "the logits are on GPU ", job.logits.device.device_id, ", not on ", device_.device_id));
  }

  // The job, with its small arrays where the GPU can reach them.
  absl::StatusOr<Job> StageArrays(const Job& job) {
    if (!stream_) {
      DRAFTD_ASSIGN_OR_RETURN(stream_, MakeStream(StreamPriority::kLowest));
    }
    const int64_t map_size = job.mask_of_row == nullptr ? 0 : job.logits.rows;
    const int64_t d2t_size = job.d2t == nullptr ? 0 : job.logits.columns;
    staging_.Reset();
    const auto map = staging_.Add<int32_t>(map_size);
    const auto d2t = staging_.Add<int32_t>(d2t_size);
    const auto has_allowed = staging_.Add<uint8_t>(job.logits.rows);
    DRAFTD_RETURN_IF_ERROR(staging_.Allocate());
    std::copy_n(job.mask_of_row, map_size, staging_.host(map));
    std::copy_n(job.d2t, d2t_size, staging_.host(d2t));
    std::fill_n(staging_.host(has_allowed), job.logits.rows, 0);
    if (has_allowed.offset > 0) {
      DRAFTD_RETURN_IF_ERROR(staging_.CopyUpTo(has_allowed.offset, stream_.get()));
      DRAFTD_CUDA_TRY(cudaStreamSynchronize(stream_.get()));
    }
    Job staged = job;
    staged.mask_of_row = map_size == 0 ? nullptr : staging_.device(map);
    staged.d2t = d2t_size == 0 ? nullptr : staging_.device(d2t);
    // Written so seldom that the kernel can write it across the bus, which saves a copy.
    staged.has_allowed = staging_.host(has_allowed);
    return staged;
  }

  // A dense matrix like `view` in `scratch`. It doubles when it grows, since freeing stalls the
  // GPU.
  absl::StatusOr<MatrixView> Room(Matrix& scratch, const MatrixView& view) {
    if (view.bytes() > scratch.view().bytes()) {
      DRAFTD_ASSIGN_OR_RETURN(scratch, Matrix::OnGpu(view.dtype, 2 * view.rows, view.columns));
    }
    return MatrixView::Dense(scratch.view().data, view.dtype, view.rows, view.columns, device_);
  }

  const DLDevice device_;
  CudaStream stream_;
  Staging staging_;
  Matrix masks_;
  Matrix logits_;
  HostCopier copier_;
};

}  // namespace

std::unique_ptr<Masker> MakeCudaMasker(int ordinal) {
  return std::make_unique<CudaMasker>(ordinal);
}

}  // namespace draftd::mask
