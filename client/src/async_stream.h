// One bidirectional call, with a deadline on each wait.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <chrono>
#include <memory>

#include "base/grpc_status.h"
#include "base/status_macros.h"
#include "draftd/connection.h"

namespace draftd::client {

// gRPC's blocking streams have one deadline for the whole call, so this drives the asynchronous API
// from the calling thread. Bytes move only while that thread is in one of these methods.
//
// After DEADLINE_EXCEEDED the stream goes on, and the wait can be taken up again. After any other
// error it has ended, and can only be destroyed. Not thread-safe.
template <typename Request, typename Reply>
class AsyncStream {
 public:
  using Call = grpc::ClientAsyncReaderWriter<Request, Reply>;

  // `prepare` is a generated stub's PrepareAsync method.
  template <typename Stub>
  AsyncStream(const std::shared_ptr<grpc::Channel>& channel,
              std::unique_ptr<Call> (Stub::*prepare)(grpc::ClientContext*,
                                                     grpc::CompletionQueue*)) {
    // The call then starts with its first write, and has no completion of its own.
    context_.set_initial_metadata_corked(true);
    call_ = (Stub(channel).*prepare)(&context_, &queue_);
    call_->StartCall(nullptr);
  }

  ~AsyncStream() {
    context_.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
    }
  }

  bool can_write() const { return !writing_; }
  // Serialises the request, and does not wait.
  void Write(const Request& request) {
    writing_ = true;
    call_->Write(request, &writing_);
  }

  // Waits until a write has gone or a reply has come. There must have been a write.
  absl::Status Progress(Deadline deadline) {
    if (!reading_ && !has_reply_) {
      reading_ = true;
      call_->Read(&reply_, &reading_);
    }
    void* tag = nullptr;
    bool ok = false;
    const auto wall_deadline = std::chrono::system_clock::now() + (deadline - Clock::now());
    if (queue_.AsyncNext(&tag, &ok, wall_deadline) == grpc::CompletionQueue::TIMEOUT) {
      return absl::DeadlineExceededError("the daemon did not answer in time");
    }
    *static_cast<bool*>(tag) = false;
    // A write that fails makes the read fail too, once the replies before it have been read.
    if (tag == &writing_) return absl::OkStatus();
    has_reply_ = ok;
    return ok ? absl::OkStatus() : Finish();
  }

  // Swaps a reply that has come into `reply`, and returns whether there was one.
  bool TakeReply(Reply& reply) {
    if (has_reply_) reply.Swap(&reply_);
    return std::exchange(has_reply_, false);
  }

  // For a caller that writes one request at a time: waits for its reply.
  absl::Status Await(Reply& reply, Deadline deadline) {
    while (writing_ || !TakeReply(reply)) DRAFTD_RETURN_IF_ERROR(Progress(deadline));
    return absl::OkStatus();
  }

 private:
  // The status comes with the end of the replies, so this does not wait for the daemon.
  absl::Status Finish() {
    grpc::Status status;
    call_->Finish(&status, &status);
    void* tag = nullptr;
    for (bool ok = false; tag != &status;) queue_.Next(&tag, &ok);
    // From a proxy, perhaps. Here that code means that the stream goes on.
    if (status.ok() || status.error_code() == grpc::DEADLINE_EXCEEDED) {
      return absl::UnavailableError("the daemon ended the stream");
    }
    return FromGrpc(status);
  }

  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<Call> call_;
  Reply reply_;
  bool writing_ = false;
  bool reading_ = false;
  bool has_reply_ = false;
};

}  // namespace draftd::client
