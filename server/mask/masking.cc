#include "server/mask/masking.h"

#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/core/checks.h"

namespace draftd {
namespace {

constexpr int kMaskers = 4;

absl::StatusOr<MatrixView> Locate(const Peer& peer, size_t index, int64_t offset,
                                  MatrixView logits) {
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("buffer", static_cast<int64_t>(index), 0, std::ssize(peer.buffers()) - 1));
  const Peer::Buffer& buffer = peer.buffers()[index];
  DRAFTD_RETURN_IF_ERROR(CheckRange("offset", offset, 0, buffer.bytes));
  DRAFTD_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(logits, "logits"));
  if (offset + extent.begin < 0 || offset + extent.end > buffer.bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the logits reach from byte ", offset + extent.begin, " to ",
                     offset + extent.end, " of a buffer of ", buffer.bytes));
  }
  logits.data = buffer.data + offset;
  logits.device = buffer.device;
  return logits;
}

absl::Status AwaitReady(Peer& peer, const std::function<bool()>& cancelled) {
  while (!cancelled()) {
    DRAFTD_ASSIGN_OR_RETURN(const bool ready, peer.IsReady());
    if (ready) return absl::OkStatus();
    std::this_thread::sleep_for(std::chrono::microseconds(10));
  }
  return absl::CancelledError("the caller has gone");
}

}  // namespace

Masking::Masking(Backend& backend) : backend_(backend) {
  for (int i = 0; i < kMaskers; ++i) idle_.push_back(backend.NewMasker());
}

absl::StatusOr<std::vector<int32_t>> Masking::Apply(mask::Job job) {
  DRAFTD_RETURN_IF_ERROR(mask::CheckShapes(job));
  mask::EmptyRows empty_rows(job);
  std::unique_ptr<mask::Masker> masker = Borrow();
  const absl::Status status = masker->Apply(job);
  Return(std::move(masker));
  DRAFTD_RETURN_IF_ERROR(status);
  return empty_rows.List();
}

absl::StatusOr<std::unique_ptr<Peer>> Masking::Register(const PeerHandles& handles) {
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the number of buffers", std::ssize(handles.buffers), 1, kMaxPeerBuffers));
  return backend_.OpenPeer(handles);
}

absl::StatusOr<std::vector<int32_t>> Masking::ApplyInPlace(Peer& peer, size_t buffer,
                                                           int64_t offset, mask::Job job,
                                                           const std::function<bool()>& cancelled) {
  DRAFTD_ASSIGN_OR_RETURN(job.logits, Locate(peer, buffer, offset, job.logits));
  DRAFTD_RETURN_IF_ERROR(mask::Check(job));
  DRAFTD_RETURN_IF_ERROR(AwaitReady(peer, cancelled));
  return Apply(job);
}

std::unique_ptr<mask::Masker> Masking::Borrow() {
  const MutexLock lock(mutex_);
  while (idle_.empty()) returned_.Wait(mutex_);
  std::unique_ptr<mask::Masker> masker = std::move(idle_.back());
  idle_.pop_back();
  return masker;
}

void Masking::Return(std::unique_ptr<mask::Masker> masker) {
  const MutexLock lock(mutex_);
  idle_.push_back(std::move(masker));
  returned_.NotifyOne();
}

}  // namespace draftd
