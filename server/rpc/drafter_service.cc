#include "server/rpc/drafter_service.h"

#include <algorithm>
#include <utility>

#include "base/random_id.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {

DrafterService::DrafterService(Gate& gate, Engine& engine, ServerOptions options,
                               grpc::ServerBuilder& builder)
    : Service(kName, gate),
      engine_(engine),
      options_(std::move(options)),
      instance_id_(RandomId()) {
  ServePolled("StepStream", &DrafterService::StepStream, builder, options_.polling_streams);
  Serve("Step", &DrafterService::Step);
  Serve("ReadHistory", &DrafterService::ReadHistory);
  Serve("GetInfo", &DrafterService::GetInfo);
  Serve("Inspect", &DrafterService::Inspect);
  // Just as steps are, or it would not be their floor.
  ServePolled("Echo", &DrafterService::Echo, builder, options_.polling_streams);
}

absl::Status DrafterService::StepStream(Call& call) {
  for (Scratch scratch; call.Read(scratch.request) && AnswerStep(call, scratch);) {
    // Clearing would keep each open's memory for as long as the stream lasts.
    if (!scratch.request.opens().empty()) scratch.request = {};
  }
  return absl::OkStatus();
}

absl::Status DrafterService::Step(Call& call) {
  Scratch scratch;
  if (!call.Read(scratch.request)) return NoMessage();
  AnswerStep(call, scratch);
  return absl::OkStatus();
}

bool DrafterService::AnswerStep(Call& call, Scratch& scratch) {
  StepInput step = FromWire(scratch.request, options_.defaults, scratch.opens);
  step.caller = &call.caller();
  bool written = false;
  engine_.Step(step, scratch.output, [&](const absl::Status& status) {
    ToWire(step, status, scratch.output, scratch.reply);
    scratch.reply.set_instance_id(instance_id_);
    written = call.Write(scratch.reply);
  });
  return written;
}

absl::Status DrafterService::ReadHistory(const Caller& caller,
                                         const v1::ReadHistoryRequest& request,
                                         v1::ReadHistoryReply& reply) {
  DRAFTD_ASSIGN_OR_RETURN(const auto tokens,
                          engine_.ReadHistory(request.client_id(), request.id(), caller));
  reply.set_instance_id(instance_id_);
  reply.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return absl::OkStatus();
}

absl::Status DrafterService::GetInfo(const Caller& /*caller*/,
                                     const v1::GetInfoRequest& /*request*/,
                                     v1::GetInfoReply& reply) {
  reply.set_version(DRAFTD_VERSION);
  reply.set_instance_id(instance_id_);
  reply.set_device(engine_.device());
  reply.set_device_reason(options_.device_reason);
  ToWire(engine_.limits(), *reply.mutable_limits());
  reply.mutable_limits()->set_max_message_bytes(options_.max_message_bytes);
  reply.mutable_limits()->set_max_calls(options_.max_calls);
  ToWire(options_.defaults, *reply.mutable_defaults());
  return absl::OkStatus();
}

absl::Status DrafterService::Inspect(const Caller& caller, const v1::InspectRequest& request,
                                     v1::InspectReply& reply) {
  if (!request.client_id().empty() || request.has_id()) {
    const auto id = request.has_id() ? std::optional(request.id()) : std::nullopt;
    DRAFTD_ASSIGN_OR_RETURN(const auto infos, engine_.Inspect(request.client_id(), id, caller));
    for (const RequestInfo& info : infos) ToWire(info, *reply.add_requests());
  }
  ToWire(engine_.Totals(caller), reply);
  return absl::OkStatus();
}

absl::Status DrafterService::Echo(Call& call) {
  constexpr uint32_t kMaxReplyBytes = 1 << 20;
  for (v1::EchoMessage message; call.Read(message);) {
    if (message.has_reply_bytes()) {
      message.mutable_payload()->resize(std::min(message.reply_bytes(), kMaxReplyBytes));
    }
    if (!call.Write(message)) break;
  }
  return absl::OkStatus();
}

}  // namespace draftd::rpc
