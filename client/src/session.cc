#include "draftd/session.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "client/transport/grpc_transport.h"

namespace draftd::client {

Session::Session(Connection connection, const std::string& name)
    : client_id_(absl::StrCat(name, "-", absl::Hex(RandomId(), absl::kZeroPad16))),
      transport_(MakeTransport(std::move(connection), LateReplies::kLeftToCaller)) {}

Session::~Session() {
  if (!connected_) return;
  Step step;
  step.message().set_last(true);
  Reply reply;
  Send(step, reply, std::chrono::milliseconds(200)).IgnoreError();
}

absl::Status Session::Send(Step& step, Reply& reply, std::chrono::microseconds timeout) {
  const Deadline deadline = Clock::now() + timeout;
  Start(step);
  absl::Status status = Await(reply, deadline);
  if (absl::IsDeadlineExceeded(status)) Reset();
  return status;
}

void Session::Start(Step& step) {
  if (awaited_) Reset();
  v1::StepRequest& request = step.message();
  request.set_client_id(client_id_);
  request.set_sequence(++sequence_);
  draft_rows_ = request.drafts().ids_size();
  request.SerializeToString(&bytes_);
  transport_->Send(bytes_);
  connected_ = awaited_ = true;
}

absl::Status Session::Await(Reply& reply, Deadline deadline) {
  if (!awaited_) return absl::FailedPreconditionError("no step has been started");
  reply.drafts_.clear();
  const core::Arrival arrival = transport_->Receive(bytes_, deadline);
  awaited_ = arrival.timed_out();
  if (arrival.replied && reply.message_.ParseFromString(bytes_)) return reply.Unpack(draft_rows_);
  reply.message_.Clear();
  if (awaited_) return absl::DeadlineExceededError("the daemon did not answer in time");
  Reset();
  return arrival.replied ? absl::InternalError("the daemon's reply is not a StepReply")
                         : ToStatus(arrival.error);
}

void Session::Reset() {
  transport_->Close();
  connected_ = awaited_ = false;
}

bool Session::on_lane() const { return transport_->on_lane(); }

}  // namespace draftd::client
