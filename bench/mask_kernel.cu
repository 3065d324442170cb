// Times the CUDA mask kernel, beside the least time that the bytes it must move would take.
#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/random_masks.h"
#include "kernels/mask/apply_cuda.h"
#include "kernels/matrix/host_copier.h"
#include "kernels/runtime/cuda_handles.cuh"

namespace draftd::bench {
namespace {

constexpr int64_t kVocabSize = 128'256;
// Each launch has rows of its own. Even the masks of all of them are larger than L2.
constexpr int64_t kAllRows = 8192;
constexpr double kBytesPerMicrosecond = 3e6;

// For one row: its mask; a write of each 32-byte sector with a banned logit; and a read of each
// that also has one to keep.
double BytesToMove(const MatrixView& masks) {
  const auto* sectors = reinterpret_cast<const uint16_t*>(masks.data);
  int64_t bytes = masks.bytes();
  for (int64_t i = 0; i < masks.bytes() / 2; ++i) {
    bytes += sectors[i] == 0xffff ? 0 : sectors[i] == 0 ? 32 : 64;
  }
  return static_cast<double>(bytes) / masks.rows;
}

// The median time of one launch, in replays of a graph of many.
absl::StatusOr<double> Time(const mask::Job& all, int64_t rows, cudaStream_t stream) {
  DRAFTD_CUDA_TRY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int64_t first = 0; first < kAllRows; first += rows) {
    DRAFTD_RETURN_IF_ERROR(mask::LaunchApply(all.Rows(first, rows), stream));
  }
  cudaGraph_t captured = nullptr;
  DRAFTD_CUDA_TRY(cudaStreamEndCapture(stream, &captured));
  const std::unique_ptr<CUgraph_st, CudaDeleter<cudaGraphDestroy>> graph(captured);
  cudaGraphExec_t made = nullptr;
  DRAFTD_CUDA_TRY(cudaGraphInstantiate(&made, captured, 0));
  const std::unique_ptr<CUgraphExec_st, CudaDeleter<cudaGraphExecDestroy>> replay(made);
  DRAFTD_ASSIGN_OR_RETURN(const CudaEvent start, MakeEvent(cudaEventDefault));
  DRAFTD_ASSIGN_OR_RETURN(const CudaEvent stop, MakeEvent(cudaEventDefault));
  std::vector<float> milliseconds(11);
  for (float& time : milliseconds) {
    DRAFTD_CUDA_TRY(cudaEventRecord(start.get(), stream));
    DRAFTD_CUDA_TRY(cudaGraphLaunch(made, stream));
    DRAFTD_CUDA_TRY(cudaEventRecord(stop.get(), stream));
    DRAFTD_CUDA_TRY(cudaEventSynchronize(stop.get()));
    DRAFTD_CUDA_TRY(cudaEventElapsedTime(&time, start.get(), stop.get()));
  }
  std::ranges::sort(milliseconds);
  return milliseconds[milliseconds.size() / 2] * 1000.0 * rows / kAllRows;
}

absl::Status Run() {
  DRAFTD_ASSIGN_OR_RETURN(const CudaStream stream, MakeStream(StreamPriority::kHighest));
  DRAFTD_ASSIGN_OR_RETURN(const Matrix logits,
                          Matrix::OnGpu(Dtype::kBfloat16, kAllRows, kVocabSize));
  DRAFTD_CUDA_TRY(cudaMemsetAsync(logits.view().data, 0x3f, logits.view().bytes(), stream.get()));
  DRAFTD_ASSIGN_OR_RETURN(const Matrix masks,
                          Matrix::OnGpu(Dtype::kInt32, kAllRows, kVocabSize / mask::kWordBits));
  DRAFTD_ASSIGN_OR_RETURN(const DeviceBytes has_allowed, AllocateDevice(kAllRows));
  const mask::Job job = {.logits = logits.view(),
                         .masks = masks.view(),
                         .has_allowed = reinterpret_cast<uint8_t*>(has_allowed.get())};
  HostCopier copier;
  std::cout << "allowed   rows       us  floor us\n";
  for (const int percent : {1, 50, 99, 100}) {
    DRAFTD_ASSIGN_OR_RETURN(const Matrix random, RandomMasks(kAllRows, kVocabSize, percent));
    DRAFTD_RETURN_IF_ERROR(copier.Upload(random.view(), masks.view()));
    const double row_floor = BytesToMove(random.view()) / kBytesPerMicrosecond;
    for (const int64_t rows : {1, 32, 256, 1024}) {
      DRAFTD_ASSIGN_OR_RETURN(const double micros, Time(job, rows, stream.get()));
      std::cout << absl::StrFormat("%6d%% %6d %8.2f %9.2f\n", percent, rows, micros,
                                   rows * row_floor);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace draftd::bench

int main() {
  const absl::Status status = draftd::bench::Run();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
