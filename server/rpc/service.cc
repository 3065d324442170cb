#include "server/rpc/service.h"

#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include "absl/strings/str_cat.h"
#include "base/grpc_status.h"
#include "server/engine/checks.h"

namespace draftd::rpc {
namespace {

using SyncStream = grpc::ServerReaderWriter<google::protobuf::Message, grpc::ByteBuffer>;

struct SleepingStream final : Call::Stream {
  explicit SleepingStream(SyncStream& stream) : stream(stream) {}
  bool Read(grpc::ByteBuffer& bytes) override { return stream.Read(&bytes); }
  bool Write(const google::protobuf::Message& message) override { return stream.Write(message); }
  SyncStream& stream;
};

}  // namespace

void Service::Start() {
  for (PolledMethod& method : polled_) method.Start();
}

void Service::Join() {
  for (PolledMethod& method : polled_) method.Join();
}

// These two do what generated code does.
void Service::Add(const char* method, Handler handler) {
  using grpc::internal::RpcMethod;
  using StreamHandler =
      grpc::internal::BidiStreamingHandler<Service, grpc::ByteBuffer, google::protobuf::Message>;
  auto run = [handler = std::move(handler)](Service* self, grpc::ServerContext* context,
                                            SyncStream* sync) {
    SleepingStream stream(*sync);
    return self->RunAndReport(handler, *context, stream);
  };
  const std::string& path = paths_.emplace_back(absl::StrCat("/", name_, "/", method));
  AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), RpcMethod::BIDI_STREAMING,
                                                 new StreamHandler(std::move(run), this)));
}

void Service::AddPolled(const char* method, Handler handler, grpc::ServerBuilder& builder,
                        int polling_calls) {
  const auto index = static_cast<int>(paths_.size());
  Add(method, nullptr);
  MarkMethodRaw(index);
  const auto request = [this, index](auto* context, auto* stream, auto* call_queue, auto* queue) {
    RequestAsyncBidiStreaming(index, context, stream, call_queue, queue, this);
  };
  polled_.emplace_back(builder, request,
                       std::bind_front(&Service::RunAndReport, this, std::move(handler)),
                       polling_calls);
}

grpc::Status Service::RunAndReport(const Handler& handler, const grpc::ServerContext& context,
                                   Call::Stream& stream) {
  const absl::Status status = Run(handler, context, stream);
  if (!status.ok() && gate_.on_failure) gate_.on_failure(status);
  return ToGrpc(status);
}

absl::Status Service::Run(const Handler& handler, const grpc::ServerContext& context,
                          Call::Stream& stream) {
  DRAFTD_ASSIGN_OR_RETURN(const Caller* const caller, gate_.credentials.Identify(context));
  const Slots::Hold place = gate_.calls.Take(1);
  if (!place) return LimitReached(gate_.calls.limit(), "calls in progress");
  Call call(*caller, context, stream);
  absl::Status status = handler(call);
  return call.read_status().ok() ? status : call.read_status();
}

}  // namespace draftd::rpc
