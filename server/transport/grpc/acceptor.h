// Takes each new gRPC call and gives it a thread, so a caller that stops reading blocks only
// itself.
#pragma once

#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <thread>

#include "base/mutex.h"
#include "server/transport/grpc/grpc_call.h"

namespace draftd::transport {

class Acceptor {
 public:
  // Runs on the call's thread, and returns the status that the call ends with.
  using Handler = std::function<absl::Status(GrpcCall&)>;

  // It gets the calls of every method that no other service of the builder has.
  Acceptor(grpc::ServerBuilder& builder, Handler handler);

  // Call it once the server has started.
  void Start();
  // Call it once the server has shut down. It returns when every call has ended.
  void Join();

 private:
  void AcceptAll();
  void Serve(std::unique_ptr<GrpcCall> call);
  void CountThreads(int change);

  grpc::AsyncGenericService service_;
  const std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;
  const Handler handler_;
  Mutex mutex_;
  CondVar all_ended_;
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
  std::thread accepting_;
};

}  // namespace draftd::transport
