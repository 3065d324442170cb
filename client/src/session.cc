#include "draftd/session.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "client/src/async_stream.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {

Session::Session(Connection connection, const std::string& name)
    : connection_(std::move(connection)),
      client_id_(absl::StrCat(name, "-", absl::Hex(RandomId(), absl::kZeroPad16))) {}

Session::~Session() {
  if (!stream_) return;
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
  if (!stream_) {
    stream_ = std::make_unique<AsyncStream<v1::StepRequest, v1::StepReply>>(
        connection_, &v1::Drafter::Stub::PrepareAsyncStepStream);
  }
  stream_->Write(request);
  awaited_ = true;
}

absl::Status Session::Await(Reply& reply, Deadline deadline) {
  if (!awaited_) return absl::FailedPreconditionError("no step has been started");
  reply.drafts_.clear();
  absl::Status status = stream_->Await(reply.message_, deadline);
  awaited_ = absl::IsDeadlineExceeded(status);
  if (status.ok()) return reply.Unpack(draft_rows_);
  if (!awaited_) Reset();
  reply.message_.Clear();
  return status;
}

void Session::Reset() {
  stream_ = nullptr;
  awaited_ = false;
}

}  // namespace draftd::client
