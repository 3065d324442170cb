#include "client/src/in_place_caller.h"

#include <algorithm>
#include <utility>

#include "client/src/from_wire.h"
#include "draftd/v1/mask.grpc.pb.h"

namespace draftd::client {
namespace {

constexpr std::chrono::milliseconds kBetweenAttempts(100);

}  // namespace

InPlaceCaller::InPlaceCaller(const Connection& connection,
                             v1::InPlaceRequest::Registration registration)
    : connection_(connection) {
  *registration_.mutable_registration() = std::move(registration);
}

absl::Status InPlaceCaller::Prepare(Deadline deadline) {
  if (!stream_) {
    if (Clock::now() < next_attempt_) return last_failure_;
    DRAFTD_ASSIGN_OR_RETURN(daemon_, DaemonProcess::Find(connection_.address()));
    // A new connection, so that the daemon found is the one that answers, or else has ended.
    stream_ = std::make_unique<AsyncStream<v1::InPlaceRequest, v1::MaskReply>>(
        connection_.Separate(), &v1::Masker::Stub::PrepareAsyncMaskInPlace);
    stream_->Write(registration_);
    reply_owed_ = true;
  }
  v1::MaskReply late;
  DRAFTD_RETURN_IF_ERROR(Await(late, deadline));
  if (!daemon_->HasEnded()) return absl::OkStatus();
  stream_ = nullptr;
  return absl::UnavailableError("the daemon has ended");
}

absl::Status InPlaceCaller::Call(const v1::InPlaceRequest& request, v1::MaskReply& reply,
                                 Deadline deadline) {
  DRAFTD_RETURN_IF_ERROR(Prepare(Clock::now()));
  stream_->Write(request);
  reply_owed_ = true;
  lent_ = request.call().buffer();
  DRAFTD_RETURN_IF_ERROR(Await(reply, deadline));
  return reply.has_refusal() ? FromWire(reply.refusal()) : absl::OkStatus();
}

bool InPlaceCaller::MayBeWritten(uint32_t buffer) {
  v1::MaskReply late;
  if (lent_ == buffer) Await(late, Clock::now()).IgnoreError();
  std::erase_if(orphans_, [](const Orphan& orphan) { return orphan.daemon.HasEnded(); });
  return lent_ == buffer || std::ranges::count(orphans_, buffer, &Orphan::buffer) > 0;
}

absl::Status InPlaceCaller::Await(v1::MaskReply& reply, Deadline deadline) {
  if (!reply_owed_) return absl::OkStatus();
  absl::Status status = stream_->Await(reply, deadline);
  if (absl::IsDeadlineExceeded(status)) return status;
  reply_owed_ = false;
  const std::optional<uint32_t> buffer = std::exchange(lent_, std::nullopt);
  if (status.ok()) return status;
  // A message that is too large never reaches the code that would mask.
  if (buffer && !absl::IsResourceExhausted(status)) {
    orphans_.push_back({*buffer, *std::move(daemon_)});
  }
  stream_ = nullptr;
  next_attempt_ = Clock::now() + kBetweenAttempts;
  return last_failure_ = status;
}

}  // namespace draftd::client
