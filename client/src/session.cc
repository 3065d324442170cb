#include "draftd/session.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "client/src/step_stream.h"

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
  v1::StepRequest& request = step.message();
  request.set_client_id(client_id_);
  request.set_sequence(++sequence_);
  reply.drafts_.clear();
  if (!stream_) stream_ = std::make_unique<StepStream>(connection_.channel());
  absl::Status status =
      stream_->Exchange(request, reply.message_, std::chrono::system_clock::now() + timeout);
  if (status.ok()) return reply.Unpack(request.drafts().ids_size());
  stream_ = nullptr;
  reply.message_.Clear();
  return status;
}

}  // namespace draftd::client
