// One call in progress, whatever its kind: a unary call is a stream of one message each way.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>

#include "absl/status/status.h"
#include "server/engine/tenants.h"

namespace draftd::rpc {

// Unless its method is polled, one thread may read while another writes.
class Call {
 public:
  class Stream {
   public:
    virtual ~Stream() = default;
    virtual bool Read(grpc::ByteBuffer& bytes) = 0;
    virtual bool Write(const google::protobuf::Message& message) = 0;
  };

  Call(const Caller& caller, const grpc::ServerContext& context, Stream& stream)
      : caller_(caller), context_(context), stream_(stream) {}

  // False at the end of the stream, and from the first message that is refused.
  bool Read(google::protobuf::Message& message);
  // Why a message was refused, if one was.
  const absl::Status& read_status() const { return read_status_; }
  // Waits while the caller is not reading. False if it has gone.
  bool Write(const google::protobuf::Message& message) { return stream_.Write(message); }

  const Caller& caller() const { return caller_; }
  const grpc::ServerContext& context() const { return context_; }

 private:
  const Caller& caller_;
  const grpc::ServerContext& context_;
  Stream& stream_;
  absl::Status read_status_;
};

}  // namespace draftd::rpc
