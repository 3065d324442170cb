// Masking logits where they lie, for an engine on the daemon's GPU. Link draftd::client_cuda.
#pragma once

#include <memory>
#include <span>

#include "draftd/masker.h"

struct CUstream_st;

namespace draftd::client {

struct MaskedInPlace : Masked {
  // The logits to sample from. They are the caller's own, unless the daemon may still write to
  // those. Then they are a copy with the same strides, which lasts until the next call.
  DLTensor logits;
};

// It fails closed: OK means that every row of the result is masked, and that nothing else will
// write to it. After an error the logits must not be sampled from. While the daemon is stalled or
// gone, calls do not wait for it, and it is taken up again when it is back. Not thread-safe.
class InPlaceMasker {
 public:
  // Registers the allocations that `buffers` point into, which cudaMalloc made on one GPU and which
  // must outlive the masker. With two, one is left while a stalled daemon holds the other. The
  // connection must be to a Unix socket. It waits for the daemon, but does not need one.
  static absl::StatusOr<std::unique_ptr<InPlaceMasker>> Create(const Connection& connection,
                                                               std::span<void* const> buffers);
  virtual ~InPlaceMasker() = default;

  // Masks logits in a registered buffer, after the work that is in `stream` now, and waits. Call it
  // as soon as the forward pass is queued: the masks, which are on the host, travel meanwhile. The
  // timeout must allow for that work. FAILED_PRECONDITION if the buffer is not free.
  virtual absl::StatusOr<MaskedInPlace> Mask(const DLTensor& logits, const DLTensor& masks,
                                             CUstream_st* stream,
                                             const MaskOptions& options = {}) = 0;
  // The same, with masks that the daemon makes from its requests' grammars. This process has none
  // to fall back on.
  virtual absl::StatusOr<MaskedInPlace> Mask(const DLTensor& logits,
                                             const v1::MaskPositions& positions,
                                             CUstream_st* stream,
                                             const MaskOptions& options = {}) = 0;

  // False for a buffer whose call went unanswered, until the answer comes or the daemon's process
  // has ended. Until then do not write to it, read it or free it, even if the masker is destroyed.
  virtual bool IsFree(const void* address) = 0;
};

}  // namespace draftd::client
