// A streaming method whose calls can wait for their next message without sleeping.
//
// A thread that sleeps is slow to wake, and often wakes on another core, where a step takes twice
// as long. gRPC's synchronous streams can only sleep, so this gives each call a thread and a
// completion queue of its own.
#pragma once

#include <grpcpp/server_builder.h>
#include <grpcpp/support/async_stream.h>

#include <functional>
#include <memory>
#include <thread>

#include "base/slots.h"
#include "server/rpc/call.h"

namespace draftd::rpc {

class PolledMethod {
 public:
  using AsyncStream = grpc::ServerAsyncReaderWriter<google::protobuf::Message, grpc::ByteBuffer>;
  // Asks the server for the next call, as a generated service's Request method does.
  using Request = std::function<void(grpc::ServerContext*, AsyncStream*, grpc::CompletionQueue*,
                                     grpc::ServerCompletionQueue*)>;
  using Handler = std::function<grpc::Status(const grpc::ServerContext&, Call::Stream&)>;

  // At most `polling_calls` poll at once, and each only for a moment after its last message.
  PolledMethod(grpc::ServerBuilder& builder, Request request, Handler handler, int polling_calls)
      : queue_(builder.AddCompletionQueue()),
        request_(std::move(request)),
        handler_(std::move(handler)),
        polling_(polling_calls) {}

  // Once the server has started.
  void Start() {
    acceptor_ = std::thread([this] { Accept(); });
  }
  // Once it has shut down. Returns when every call has ended.
  void Join();

 private:
  class OneCall;

  void Accept();

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  const Request request_;
  const Handler handler_;
  Slots polling_;
  std::thread acceptor_;
};

}  // namespace draftd::rpc
