// Masks callers' logits on the back end, beside the batches and never as part of one.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "kernels/backend/backend.h"

namespace draftd {

inline constexpr size_t kMaxPeerBuffers = 64;

// Thread-safe. A few calls run at once and the rest wait, which bounds the buffers that they take.
class Masking {
 public:
  explicit Masking(Backend& backend);

  // Returns the rows that keep no column. See mask::Masker::Apply for the rest.
  absl::StatusOr<std::vector<int32_t>> Apply(mask::Job job);

  absl::StatusOr<std::unique_ptr<Peer>> Register(const PeerHandles& handles);

  // The same as Apply, for logits that start `offset` bytes into one of a peer's buffers. It checks
  // the job, and then waits for the peer's event, or until `cancelled` returns true.
  absl::StatusOr<std::vector<int32_t>> ApplyInPlace(Peer& peer, size_t buffer, int64_t offset,
                                                    mask::Job job,
                                                    const std::function<bool()>& cancelled);

 private:
  std::unique_ptr<mask::Masker> Borrow();
  void Return(std::unique_ptr<mask::Masker> masker);

  Backend& backend_;
  Mutex mutex_;
  CondVar returned_;
  std::vector<std::unique_ptr<mask::Masker>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
