#include "client/src/step_stream.h"

#include "base/grpc_status.h"

namespace draftd::client {

StepStream::StepStream(const std::shared_ptr<grpc::Channel>& channel) : stub_(channel) {}

StepStream::~StepStream() {
  context_.TryCancel();
  queue_.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue_.Next(&tag, &ok)) {
  }
}

absl::Status StepStream::Exchange(const v1::StepRequest& request, v1::StepReply& reply,
                                  Deadline deadline) {
  if (!call_) {
    call_ = stub_.AsyncStepStream(&context_, &queue_, this);
    if (!Await(1, deadline)) return Finish(deadline);
  }
  call_->Write(request, this);
  call_->Read(&reply, this);
  return Await(2, deadline) ? absl::OkStatus() : Finish(deadline);
}

bool StepStream::Await(int count, Deadline deadline) {
  bool all_ok = true;
  for (; count > 0; --count) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
      timed_out_ = true;
      context_.TryCancel();
      queue_.Next(&tag, &ok);
    }
    all_ok &= ok;
  }
  return all_ok && !timed_out_;
}

absl::Status StepStream::Finish(Deadline deadline) {
  grpc::Status status;
  call_->Finish(&status, this);
  Await(1, deadline);
  if (timed_out_) return absl::DeadlineExceededError("the daemon did not answer in time");
  return status.ok() ? absl::UnavailableError("the daemon ended the stream") : FromGrpc(status);
}

}  // namespace draftd::client
