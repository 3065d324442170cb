#include "server/service/drafter_service.h"

#include <algorithm>
#include <utility>

#include "base/random_id.h"
#include "server/service/wire.h"

namespace draftd::service {

DrafterService::DrafterService(Coordinator& coordinator, DrafterSettings settings)
    : coordinator_(coordinator), settings_(std::move(settings)), instance_id_(RandomId()) {}

absl::Status DrafterService::Step(Call& call) {
  StepBuffers buffers;
  if (!call.Read(buffers.request)) return NoMessage();
  AnswerStep(call.caller(), buffers, [&] { return call.Write(buffers.reply); });
  return absl::OkStatus();
}

bool DrafterService::AnswerStep(const Caller& caller, StepBuffers& buffers,
                                absl::FunctionRef<bool()> send) {
  StepInput step = FromWire(buffers.request, settings_.defaults, buffers.opens);
  step.caller = &caller;
  bool sent = false;
  coordinator_.Step(step, buffers.output, [&](const absl::Status& status) {
    ToWire(step, status, buffers.output, buffers.reply);
    buffers.reply.set_instance_id(instance_id_);
    buffers.reply.clear_limits();
    if (buffers.request.want_limits()) WriteLimits(*buffers.reply.mutable_limits());
    buffers.reply.set_last_change(buffers.request.want_limits() ? buffers.output.last_change : 0);
    sent = send();
  });
  return sent;
}

void DrafterService::WriteLimits(v1::Limits& wire) const {
  ToWire(coordinator_.limits(), wire);
  wire.set_max_message_bytes(settings_.max_message_bytes);
  wire.set_max_calls(settings_.max_calls);
}

absl::Status DrafterService::ReadHistory(const Caller& caller,
                                         const v1::ReadHistoryRequest& request,
                                         v1::ReadHistoryReply& reply) {
  DRAFTD_ASSIGN_OR_RETURN(const auto tokens,
                          coordinator_.ReadHistory(request.client_id(), request.id(), caller));
  reply.set_instance_id(instance_id_);
  reply.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return absl::OkStatus();
}

absl::Status DrafterService::Explain(const Caller& caller, const v1::ExplainRequest& request,
                                     v1::ExplainReply& reply) {
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the length of the name", std::ssize(request.name()), 1, kMaxNameBytes));
  RequestSearch search = {.name = request.name()};
  if (request.has_last_tokens()) search.last_tokens = request.last_tokens();
  coordinator_.Explain(request.client_id(), search, caller);
  for (const Explanation& each : search.explained) ToWire(each, *reply.add_requests());
  reply.set_found(search.found);
  return absl::OkStatus();
}

absl::Status DrafterService::GetInfo(const Caller& /*caller*/,
                                     const v1::GetInfoRequest& /*request*/,
                                     v1::GetInfoReply& reply) {
  reply.set_version(DRAFTD_VERSION);
  reply.set_instance_id(instance_id_);
  reply.set_device(coordinator_.device());
  reply.set_device_reason(settings_.device_reason);
  WriteLimits(*reply.mutable_limits());
  ToWire(settings_.defaults, *reply.mutable_defaults());
  if (settings_.fleet != nullptr) ToWire(*settings_.fleet, *reply.mutable_broker());
  return absl::OkStatus();
}

absl::Status DrafterService::Inspect(const Caller& caller, const v1::InspectRequest& request,
                                     v1::InspectReply& reply) {
  if (!request.client_id().empty() || request.has_id()) {
    const auto id = request.has_id() ? std::optional(request.id()) : std::nullopt;
    DRAFTD_ASSIGN_OR_RETURN(const auto infos,
                            coordinator_.Inspect(request.client_id(), id, caller));
    for (const RequestInfo& info : infos) ToWire(info, *reply.add_requests());
  }
  ToWire(coordinator_.GetTotals(caller), reply);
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

}  // namespace draftd::service
