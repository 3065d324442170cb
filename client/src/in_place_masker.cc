#include "draftd/in_place_masker.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "client/src/in_place_caller.h"
#include "client/src/mask_job.h"
#include "kernels/matrix/cuda_ipc.h"
#include "kernels/runtime/cuda_handles.cuh"

namespace draftd::client {
namespace {

v1::InPlaceRequest::Registration ToWire(const PeerHandles& handles) {
  v1::InPlaceRequest::Registration wire;
  wire.set_gpu_uuid(handles.gpu_uuid);
  wire.set_ready_event(handles.ready_event);
  wire.mutable_buffers()->Assign(handles.buffers.begin(), handles.buffers.end());
  return wire;
}

class IpcMasker final : public InPlaceMasker {
 public:
  IpcMasker(const Connection& connection, std::vector<Peer::Buffer> buffers, CudaEvent ready,
            const PeerHandles& handles)
      : buffers_(std::move(buffers)),
        ready_(std::move(ready)),
        local_(mask::MakeCudaMasker(buffers_.front().device.device_id)),
        caller_(connection, ToWire(handles)) {
    // Each call reports why the daemon did not take it.
    caller_.Prepare(Clock::now() + connection.timeout()).IgnoreError();
  }

  absl::StatusOr<MaskedInPlace> Mask(const DLTensor& logits, const DLTensor& masks,
                                     cudaStream_t stream, const MaskOptions& options) override {
    DRAFTD_ASSIGN_OR_RETURN(const MaskingJob job, MakeJob(logits, masks, options));
    return Run(job, logits, stream, options);
  }

  absl::StatusOr<MaskedInPlace> Mask(const DLTensor& logits, const v1::MaskPositions& positions,
                                     cudaStream_t stream, const MaskOptions& options) override {
    DRAFTD_ASSIGN_OR_RETURN(const MaskingJob job, MakeJob(logits, positions, options));
    return Run(job, logits, stream, options);
  }

  bool IsFree(const void* address) override {
    const std::optional<uint32_t> buffer = BufferOf(static_cast<const std::byte*>(address), {0, 1});
    return !buffer || !caller_.MayBeWritten(*buffer);
  }

 private:
  absl::StatusOr<MaskedInPlace> Run(MaskingJob job, const DLTensor& logits, cudaStream_t stream,
                                    const MaskOptions& options) {
    DRAFTD_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(job.logits, "logits"));
    const std::optional<uint32_t> buffer = BufferOf(job.logits.data, extent);
    if (!buffer || job.logits.on_host()) {
      return absl::InvalidArgumentError("the logits do not lie inside a registered buffer");
    }
    if (caller_.MayBeWritten(*buffer)) {
      return absl::FailedPreconditionError("the daemon may still write to this buffer");
    }
    DRAFTD_CUDA_TRY(cudaEventRecord(ready_.get(), stream));
    absl::Status status = Call(job, *buffer, Clock::now() + options.timeout);
    MaskedInPlace result = {.logits = logits};
    if (status.ok()) {
      result.empty_rows.assign(reply_.empty_rows().begin(), reply_.empty_rows().end());
      return result;
    }
    if (job.can_fall_back(options) && caller_.MayBeWritten(*buffer)) {
      // The daemon writes only what masking writes, so a copy made at any moment masks alike.
      DRAFTD_ASSIGN_OR_RETURN(job.logits.data, CopyAside(job.logits.data, extent, stream));
      result.logits.data = job.logits.data;
      result.logits.byte_offset = 0;
    }
    DRAFTD_CUDA_TRY(cudaStreamSynchronize(stream));
    DRAFTD_ASSIGN_OR_RETURN(static_cast<Masked&>(result),
                            FallBack(*local_, job, options, std::move(status)));
    return result;
  }

  std::optional<uint32_t> BufferOf(const std::byte* data, Extent extent) const {
    const auto found = std::ranges::find_if(buffers_, [&](const Peer::Buffer& buffer) {
      const int64_t offset = data - buffer.data;
      return offset + extent.begin >= 0 && offset + extent.end <= buffer.bytes;
    });
    if (found == buffers_.end()) return std::nullopt;
    return found - buffers_.begin();
  }

  absl::Status Call(const MaskingJob& job, uint32_t buffer, Deadline deadline) {
    v1::InPlaceRequest::Call& call = *request_.mutable_call();
    client::ToWire(job, *call.mutable_job());
    call.set_buffer(buffer);
    call.set_offset(job.logits.data - buffers_[buffer].data);
    call.set_row_stride(job.logits.row_stride);
    call.set_column_stride(job.logits.column_stride);
    return caller_.Call(request_, reply_, deadline);
  }

  absl::StatusOr<std::byte*> CopyAside(const std::byte* data, Extent extent, cudaStream_t stream) {
    const int64_t bytes = extent.end - extent.begin;
    if (bytes > spare_bytes_) {
      DRAFTD_ASSIGN_OR_RETURN(spare_, AllocateDevice(bytes));
      spare_bytes_ = bytes;
    }
    DRAFTD_CUDA_TRY(
        cudaMemcpyAsync(spare_.get(), data + extent.begin, bytes, cudaMemcpyDefault, stream));
    return spare_.get() - extent.begin;
  }

  const std::vector<Peer::Buffer> buffers_;
  const CudaEvent ready_;
  const std::unique_ptr<mask::Masker> local_;
  InPlaceCaller caller_;
  v1::InPlaceRequest request_;
  v1::MaskReply reply_;
  DeviceBytes spare_;
  int64_t spare_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InPlaceMasker>> InPlaceMasker::Create(
    const Connection& connection, std::span<void* const> buffers) {
  if (!absl::StartsWith(connection.address(), "unix:") || buffers.empty()) {
    return absl::InvalidArgumentError("masking in place needs a Unix socket, and a buffer");
  }
  std::vector<Peer::Buffer> allocations;
  for (const void* address : buffers) {
    DRAFTD_ASSIGN_OR_RETURN(const Peer::Buffer found, FindAllocation(address));
    if (std::ranges::count(allocations, found.data, &Peer::Buffer::data) > 0) {
      return absl::InvalidArgumentError("two of the buffers are parts of one allocation");
    }
    allocations.push_back(found);
  }
  const int ordinal = allocations.front().device.device_id;
  DRAFTD_CUDA_TRY(cudaSetDevice(ordinal));
  DRAFTD_ASSIGN_OR_RETURN(CudaEvent ready,
                          MakeEvent(cudaEventInterprocess | cudaEventDisableTiming));
  DRAFTD_ASSIGN_OR_RETURN(const PeerHandles handles,
                          ExportHandles(ordinal, ready.get(), allocations));
  return std::make_unique<IpcMasker>(connection, std::move(allocations), std::move(ready), handles);
}

}  // namespace draftd::client
