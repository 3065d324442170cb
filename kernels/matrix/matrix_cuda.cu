#include "kernels/matrix/matrix.h"
#include "kernels/runtime/cuda_handles.cuh"

namespace draftd {

absl::StatusOr<Matrix> Matrix::OnGpu(Dtype dtype, int64_t rows, int64_t columns) {
  MatrixView view = MatrixView::Dense(nullptr, dtype, rows, columns, {kDLCUDA, 0});
  DRAFTD_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(view, "a matrix"));
  DRAFTD_CUDA_TRY(cudaGetDevice(&view.device.device_id));
  DRAFTD_ASSIGN_OR_RETURN(DeviceBytes block, AllocateDevice(extent.end));
  view.data = block.release();
  return Matrix(view, [data = view.data] { DeviceBytes(data).reset(); });
}

}  // namespace draftd
