#include "server/rpc/drafter_service.h"

#include <algorithm>
#include <utility>

#include "base/random_id.h"
#include "server/rpc/authenticate.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {

DrafterService::DrafterService(Engine& engine, const Credentials& credentials,
                               ServerOptions options)
    : engine_(engine),
      credentials_(credentials),
      options_(std::move(options)),
      instance_id_(RandomId()) {}

grpc::Status DrafterService::StepStream(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::StepReply, v1::StepRequest>* stream) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  v1::StepRequest request;
  v1::StepReply reply;
  Scratch scratch;
  while (stream->Read(&request)) {
    reply.Clear();
    RunStep(caller, request, scratch, reply);
    if (!stream->Write(reply)) break;
  }
  return grpc::Status::OK;
}

grpc::Status DrafterService::Step(grpc::ServerContext* context, const v1::StepRequest* request,
                                  v1::StepReply* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  Scratch scratch;
  RunStep(caller, *request, scratch, *reply);
  return grpc::Status::OK;
}

void DrafterService::RunStep(const Caller& caller, const v1::StepRequest& request, Scratch& scratch,
                             v1::StepReply& reply) {
  reply.set_instance_id(instance_id_);
  reply.set_sequence(request.sequence());
  StepInput step = FromWire(request, options_.defaults, scratch.opens);
  step.caller = &caller;
  const absl::Status status = engine_.Step(step, scratch.output);
  if (status.ok()) {
    ToWire(scratch.output, reply);
  } else {
    ToWire(status, *reply.mutable_refusal());
  }
}

grpc::Status DrafterService::ReadHistory(grpc::ServerContext* context,
                                         const v1::ReadHistoryRequest* request,
                                         v1::ReadHistoryReply* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  const auto tokens = engine_.ReadHistory(request->client_id(), request->id(), caller);
  if (!tokens.ok()) return ToGrpc(tokens.status());
  reply->set_instance_id(instance_id_);
  reply->mutable_tokens()->Assign(tokens->begin(), tokens->end());
  return grpc::Status::OK;
}

grpc::Status DrafterService::GetInfo(grpc::ServerContext* context,
                                     const v1::GetInfoRequest* /*request*/,
                                     v1::GetInfoReply* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  reply->set_version(DRAFTD_VERSION);
  reply->set_instance_id(instance_id_);
  reply->set_device(engine_.device());
  reply->set_device_reason(options_.device_reason);
  ToWire(engine_.limits(), *reply->mutable_limits());
  reply->mutable_limits()->set_max_message_bytes(options_.max_message_bytes);
  ToWire(options_.defaults, *reply->mutable_defaults());
  return grpc::Status::OK;
}

grpc::Status DrafterService::Inspect(grpc::ServerContext* context,
                                     const v1::InspectRequest* request, v1::InspectReply* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  if (!request->client_id().empty() || request->has_id()) {
    const auto infos =
        engine_.Inspect(request->client_id(),
                        request->has_id() ? std::optional(request->id()) : std::nullopt, caller);
    if (!infos.ok()) return ToGrpc(infos.status());
    for (const RequestInfo& info : *infos) ToWire(info, *reply->add_requests());
  }
  ToWire(engine_.Totals(caller), *reply);
  return grpc::Status::OK;
}

grpc::Status DrafterService::Echo(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::EchoMessage, v1::EchoMessage>* stream) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  constexpr uint32_t kMaxReplyBytes = 1 << 20;
  for (v1::EchoMessage message; stream->Read(&message);) {
    if (message.has_reply_bytes())
      message.mutable_payload()->resize(std::min(message.reply_bytes(), kMaxReplyBytes));
    if (!stream->Write(message)) break;
  }
  return grpc::Status::OK;
}

}  // namespace draftd::rpc
