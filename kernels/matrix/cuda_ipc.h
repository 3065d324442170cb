// Both ends of CUDA IPC. This header needs no toolkit.
#pragma once

#include <memory>
#include <span>

#include "kernels/matrix/peer.h"

struct CUevent_st;

namespace draftd {

// The allocation that `address` lies in.
absl::StatusOr<Peer::Buffer> FindAllocation(const void* address);

// For allocations on GPU `ordinal`, and an event made with cudaEventInterprocess.
absl::StatusOr<PeerHandles> ExportHandles(int ordinal, CUevent_st* ready,
                                          std::span<const Peer::Buffer> buffers);

// INVALID_ARGUMENT for a handle that does not open; FAILED_PRECONDITION if they are another GPU's.
absl::StatusOr<std::unique_ptr<Peer>> OpenCudaPeer(int ordinal, const PeerHandles& handles);

}  // namespace draftd
