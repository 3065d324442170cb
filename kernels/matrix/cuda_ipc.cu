#include "kernels/matrix/cuda_ipc.h"

#include <cudaTypedefs.h>

#include <cstring>

#include "kernels/runtime/cuda_handles.cuh"

namespace draftd {
namespace {

template <typename Handle>
std::string ToBytes(const Handle& handle) {
  return {reinterpret_cast<const char*>(&handle), sizeof(handle)};
}

template <typename Handle>
absl::StatusOr<Handle> FromBytes(const std::string& bytes, const std::string& name) {
  Handle handle;
  if (bytes.size() != sizeof(handle)) {
    return absl::InvalidArgumentError(absl::StrCat("the handle of ", name, " has ", bytes.size(),
                                                   " bytes, not ", sizeof(handle)));
  }
  std::memcpy(&handle, bytes.data(), sizeof(handle));
  return handle;
}

absl::Status Opened(cudaError_t error, const std::string& name) {
  const absl::Status status = CudaStatus(error, "cannot open the handle");
  return status.ok() ? status
                     : absl::InvalidArgumentError(absl::StrCat(name, ": ", status.message()));
}

absl::StatusOr<std::string> UuidOf(int ordinal) {
  cudaDeviceProp properties = {};
  DRAFTD_CUDA_TRY(cudaGetDeviceProperties(&properties, ordinal));
  return ToBytes(properties.uuid);
}

class CudaPeer final : public Peer {
 public:
  explicit CudaPeer(int ordinal) : ordinal_(ordinal) {}

  absl::Status Open(const PeerHandles& handles) {
    DRAFTD_CUDA_TRY(cudaSetDevice(ordinal_));
    DRAFTD_ASSIGN_OR_RETURN(const auto event_handle,
                            FromBytes<cudaIpcEventHandle_t>(handles.ready_event, "the event"));
    cudaEvent_t event = nullptr;
    DRAFTD_RETURN_IF_ERROR(Opened(cudaIpcOpenEventHandle(&event, event_handle), "the event"));
    ready_.reset(event);
    for (const std::string& bytes : handles.buffers) {
      const std::string name = absl::StrCat("buffer ", buffers_.size());
      DRAFTD_ASSIGN_OR_RETURN(const auto handle, FromBytes<cudaIpcMemHandle_t>(bytes, name));
      void* data = nullptr;
      DRAFTD_RETURN_IF_ERROR(
          Opened(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess), name));
      mappings_.emplace_back(data);
      DRAFTD_ASSIGN_OR_RETURN(Buffer buffer, FindAllocation(data));
      buffer.bytes -= static_cast<std::byte*>(data) - buffer.data;
      buffer.data = static_cast<std::byte*>(data);
      buffers_.push_back(buffer);
    }
    return absl::OkStatus();
  }

  const std::vector<Buffer>& buffers() const override { return buffers_; }

  absl::StatusOr<bool> IsReady() override {
    const cudaError_t error = cudaEventQuery(ready_.get());
    if (error == cudaErrorNotReady) return false;
    DRAFTD_RETURN_IF_ERROR(CudaStatus(error, "cudaEventQuery"));
    return true;
  }

 private:
  const int ordinal_;
  CudaEvent ready_;
  std::vector<std::unique_ptr<void, CudaDeleter<cudaIpcCloseMemHandle>>> mappings_;
  std::vector<Buffer> buffers_;
};

}  // namespace

absl::StatusOr<Peer::Buffer> FindAllocation(const void* address) {
  cudaPointerAttributes attributes = {};
  DRAFTD_CUDA_TRY(cudaPointerGetAttributes(&attributes, address));
  // Through the runtime, so that the program starts where there is no driver to link.
  void* get_range = nullptr;
  DRAFTD_CUDA_TRY(cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &get_range, 12000,
                                                   cudaEnableDefault));
  CUdeviceptr base = 0;
  size_t bytes = 0;
  if (attributes.type != cudaMemoryTypeDevice ||
      reinterpret_cast<PFN_cuMemGetAddressRange_v3020>(get_range)(
          &base, &bytes, reinterpret_cast<CUdeviceptr>(address)) != CUDA_SUCCESS) {
    return absl::InvalidArgumentError("the address is not in an allocation on a GPU");
  }
  return Peer::Buffer{reinterpret_cast<std::byte*>(base),
                      static_cast<int64_t>(bytes),
                      {kDLCUDA, attributes.device}};
}

absl::StatusOr<PeerHandles> ExportHandles(int ordinal, cudaEvent_t ready,
                                          std::span<const Peer::Buffer> buffers) {
  PeerHandles handles;
  DRAFTD_ASSIGN_OR_RETURN(handles.gpu_uuid, UuidOf(ordinal));
  cudaIpcEventHandle_t event = {};
  DRAFTD_CUDA_TRY(cudaIpcGetEventHandle(&event, ready));
  handles.ready_event = ToBytes(event);
  for (const Peer::Buffer& buffer : buffers) {
    cudaIpcMemHandle_t memory = {};
    DRAFTD_CUDA_TRY(cudaIpcGetMemHandle(&memory, buffer.data));
    handles.buffers.push_back(ToBytes(memory));
  }
  return handles;
}

absl::StatusOr<std::unique_ptr<Peer>> OpenCudaPeer(int ordinal, const PeerHandles& handles) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string uuid, UuidOf(ordinal));
  if (uuid != handles.gpu_uuid) {
    return absl::FailedPreconditionError("the buffers are not on the daemon's GPU");
  }
  auto peer = std::make_unique<CudaPeer>(ordinal);
  DRAFTD_RETURN_IF_ERROR(peer->Open(handles));
  return std::unique_ptr<Peer>(std::move(peer));
}

}  // namespace draftd
