// One bidirectional call, with a deadline on each wait.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "base/status_macros.h"
#include "client/transport/call_status.h"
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
  AsyncStream(const Connection& connection,
              std::unique_ptr<Call> (Stub::*prepare)(grpc::ClientContext*, grpc::CompletionQueue*))
      : address_(connection.address()) {
    // The call then starts with its first write, and has no completion of its own.
    state_->context.set_initial_metadata_corked(true);
    state_->call =
        (Stub(connection.Prepare(state_->context)).*prepare)(&state_->context, &state_->queue);
    state_->call->StartCall(nullptr);
  }

  // Never waits for the daemon. Not even cancelling ends a write that is stuck in a full socket,
  // so that is left to a thread, until the daemon reads or dies.
  ~AsyncStream() {
    state_->context.TryCancel();
    state_->queue.Shutdown();
    if (state_->Drain(std::chrono::system_clock::now())) return;
    std::thread([state = std::move(state_)] { state->Drain(WallTime::max()); }).detach();
  }

  bool can_write() const { return !writing_; }
  // Serialises the request, and does not wait.
  void Write(const Request& request) {
    writing_ = true;
    written_ = Clock::now();
    state_->call->Write(request, &writing_);
  }

  // Waits until a write has gone or a reply has come. There must have been a write.
  absl::Status Progress(Deadline deadline) {
    if (!reading_ && !finishing_ && !has_reply_) {
      reading_ = true;
      state_->call->Read(&state_->reply, &reading_);
    }
    void* tag = nullptr;
    bool ok = false;
    const WallTime wall_deadline = std::chrono::system_clock::now() + (deadline - Clock::now());
    if (state_->queue.AsyncNext(&tag, &ok, wall_deadline) == grpc::CompletionQueue::TIMEOUT) {
      return absl::DeadlineExceededError("the daemon did not answer in time");
    }
    *static_cast<bool*>(tag) = false;
    if (tag == &finishing_) return Ending();
    // A write that fails makes the read fail too, once the replies before it have been read.
    if (tag == &writing_) return absl::OkStatus();
    has_reply_ = ok;
    finishing_ = !ok;
    if (finishing_) state_->call->Finish(&state_->status, &finishing_);
    return absl::OkStatus();
  }

  // Swaps a reply that has come into `reply`, and returns whether there was one.
  bool TakeReply(Reply& reply) {
    if (has_reply_) reply.Swap(&state_->reply);
    return std::exchange(has_reply_, false);
  }

  // For a caller that writes one request at a time: waits for its reply. While replies come within
  // a millisecond it polls for that long, since waking up would add a quarter to the wait.
  absl::Status Await(Reply& reply, Deadline deadline) {
    constexpr std::chrono::milliseconds kPollingTime(1);
    const Deadline poll_until =
        answers_quickly_ ? std::min(deadline, written_ + kPollingTime) : Deadline();
    while (writing_ || !TakeReply(reply)) {
      const bool polling = Clock::now() < poll_until;
      absl::Status status = Progress(polling ? Deadline() : deadline);
      if (status.ok()) continue;
      if (!polling || !absl::IsDeadlineExceeded(status)) return status;
      std::this_thread::yield();
    }
    answers_quickly_ = Clock::now() < written_ + kPollingTime;
    return absl::OkStatus();
  }

 private:
  using WallTime = std::chrono::system_clock::time_point;

  // All that gRPC touches while an operation is pending.
  struct State {
    bool Drain(WallTime deadline) {
      void* tag = nullptr;
      for (bool ok = false;;) {
        const auto next = queue.AsyncNext(&tag, &ok, deadline);
        if (next != grpc::CompletionQueue::GOT_EVENT) {
          return next == grpc::CompletionQueue::SHUTDOWN;
        }
      }
    }

    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    std::unique_ptr<Call> call;
    Reply reply;
    grpc::Status status;
  };

  absl::Status Ending() const {
    // A proxy may end a stream with DEADLINE_EXCEEDED, which here would mean that it goes on.
    const grpc::Status& status = state_->status;
    return status.ok() || status.error_code() == grpc::DEADLINE_EXCEEDED
               ? absl::UnavailableError("the daemon ended the stream")
               : CallStatus(address_, status);
  }

  const std::string address_;
  std::unique_ptr<State> state_ = std::make_unique<State>();
  // The address of each is the tag of its operation.
  bool writing_ = false;
  bool reading_ = false;
  bool finishing_ = false;
  bool has_reply_ = false;

  Clock::time_point written_;
  bool answers_quickly_ = true;
};

}  // namespace draftd::client
