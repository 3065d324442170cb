#include "kernels/matrix/host_copier.h"

#include <utility>

#include "kernels/runtime/cuda_handles.cuh"

namespace draftd {
namespace {

constexpr int kChunks = 3;
// Large enough for a copy to near the bus's speed, and small enough to stay in the host's cache.
constexpr int64_t kChunkBytes = 512 << 10;

absl::Status Copy(const MatrixView& from, const MatrixView& to, cudaStream_t stream) {
  const auto pitch = [](const MatrixView& view) { return view.Row(1) - view.data; };
  if (from.rows == 1 || (from.row_stride == from.columns && to.row_stride == to.columns)) {
    DRAFTD_CUDA_TRY(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDefault, stream));
  } else {
    DRAFTD_CUDA_TRY(cudaMemcpy2DAsync(to.data, pitch(to), from.data, pitch(from), from.row_bytes(),
                                      from.rows, cudaMemcpyDefault, stream));
  }
  return absl::OkStatus();
}

}  // namespace

class HostCopier::Chunk {
 public:
  absl::Status Start(const MatrixView& host, const MatrixView& gpu, int64_t first,
                     const Route& route) {
    DRAFTD_RETURN_IF_ERROR(Reserve(host.bytes()));
    const MatrixView staged = Staged(host);
    busy_ = true;
    if (route.up) {
      CopyOnHost(host, staged);
      DRAFTD_RETURN_IF_ERROR(Copy(staged, gpu, stream_.get()));
    }
    if (route.kernel) DRAFTD_RETURN_IF_ERROR(route.kernel(first, host.rows, stream_.get()));
    if (route.down) {
      DRAFTD_RETURN_IF_ERROR(Copy(gpu, staged, stream_.get()));
      awaited_ = host;
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (!std::exchange(busy_, false)) return absl::OkStatus();
    const MatrixView host = std::exchange(awaited_, {});
    DRAFTD_CUDA_TRY(cudaStreamSynchronize(stream_.get()));
    CopyOnHost(Staged(host), host);
    return absl::OkStatus();
  }

 private:
  absl::Status Reserve(int64_t bytes) {
    if (!stream_) {
      DRAFTD_ASSIGN_OR_RETURN(stream_, MakeStream(StreamPriority::kLowest));
    }
    if (bytes <= capacity_) return absl::OkStatus();
    DRAFTD_ASSIGN_OR_RETURN(pinned_, AllocatePinned(Max(bytes, kChunkBytes)));
    capacity_ = Max(bytes, kChunkBytes);
    return absl::OkStatus();
  }

  MatrixView Staged(const MatrixView& host) const {
    return MatrixView::Dense(pinned_.get(), host.dtype, host.rows, host.columns);
  }

  CudaStream stream_;
  PinnedBytes pinned_;
  int64_t capacity_ = 0;
  bool busy_ = false;
  MatrixView awaited_;  // The host's rows that are on their way down.
};

HostCopier::HostCopier() : chunks_(new Chunk[kChunks]) {}
HostCopier::~HostCopier() = default;

absl::Status HostCopier::Run(const MatrixView& host, const MatrixView& gpu, const Route& route) {
  if (!host.on_host() || gpu.on_host() || host.dtype != gpu.dtype || host.rows != gpu.rows ||
      host.columns != gpu.columns) {
    return absl::InvalidArgumentError("a copy needs like matrices on the host and on the GPU");
  }
  if (gpu.column_stride != 1 || (gpu.rows > 1 && gpu.row_stride < gpu.columns)) {
    return absl::InvalidArgumentError("a copy needs dense rows, in order, on the GPU");
  }
  if (host.bytes() == 0) return absl::OkStatus();
  const int64_t rows = Max<int64_t>(1, kChunkBytes / host.row_bytes());
  absl::Status status;
  int next = 0;
  for (int64_t first = 0; status.ok() && first < host.rows; first += rows) {
    Chunk& chunk = chunks_[next++ % kChunks];
    status.Update(chunk.Finish());
    if (!status.ok()) break;
    status.Update(chunk.Start(host.Rows(first, rows), gpu.Rows(first, rows), first, route));
  }
  for (int i = 0; i < kChunks; ++i) status.Update(chunks_[next++ % kChunks].Finish());
  return status;
}

}  // namespace draftd
