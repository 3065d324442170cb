// One StepStream call, with a deadline on each exchange.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <chrono>
#include <memory>

#include "absl/status/status.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {

// gRPC's blocking streams have one deadline for the whole call, so this drives the asynchronous
// API from the calling thread.
class StepStream {
 public:
  using Deadline = std::chrono::system_clock::time_point;

  explicit StepStream(const std::shared_ptr<grpc::Channel>& channel);
  ~StepStream();

  // After an error the stream is finished, and can only be destroyed.
  absl::Status Exchange(const v1::StepRequest& request, v1::StepReply& reply, Deadline deadline);

 private:
  // Waits for `count` operations, and returns whether all succeeded. At the deadline it cancels the
  // call, which ends them at once.
  bool Await(int count, Deadline deadline);
  absl::Status Finish(Deadline deadline);

  v1::Drafter::Stub stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::StepRequest, v1::StepReply>> call_;
  bool timed_out_ = false;
};

}  // namespace draftd::client
