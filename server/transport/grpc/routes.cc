#include "server/transport/grpc/routes.h"

#include <utility>

#include "base/catching.h"
#include "server/core/checks.h"
#include "server/transport/lane/step_channel.h"

namespace draftd::transport {
namespace {

using service::Call;
using service::CorporaService;
using service::DrafterService;

// A handler for a function from one message to another.
template <typename Service, typename Request, typename Reply>
auto Unary(absl::Status (Service::*function)(const Caller&, const Request&, Reply&),
           Service* service) {
  return [function, service](Call& call) {
    Request request;
    Reply reply;
    if (!call.Read(request)) return service::NoMessage();
    DRAFTD_RETURN_IF_ERROR((service->*function)(call.caller(), request, reply));
    call.Write(reply);
    return absl::OkStatus();
  };
}

}  // namespace

Routes::Routes(Coordinator& coordinator, Snapshots* snapshots, Lanes& lanes,
               const ServerOptions& options, service::Credentials credentials)
    : coordinator_(coordinator),
      lanes_(lanes),
      options_(options),
      credentials_(std::move(credentials)),
      drafter_(coordinator, {options.defaults, options.device_reason, options.max_message_bytes,
                             options.max_calls, options.fleet}),
      corpora_(coordinator.corpora(), snapshots, options.fleet, options.remove_queued_loads) {
  using std::bind_front;
  routes_ = {
      {"/draftd.v1.Drafter/StepStream", {bind_front(&Routes::StepStream, this), &polling_steps_}},
      {"/draftd.v1.Drafter/Step", {bind_front(&DrafterService::Step, &drafter_)}},
      {"/draftd.v1.Drafter/ReadHistory", {Unary(&DrafterService::ReadHistory, &drafter_)}},
      {"/draftd.v1.Drafter/Explain", {Unary(&DrafterService::Explain, &drafter_)}},
      {"/draftd.v1.Drafter/GetInfo", {Unary(&DrafterService::GetInfo, &drafter_)}},
      {"/draftd.v1.Drafter/Inspect", {Unary(&DrafterService::Inspect, &drafter_)}},
      // It polls just as steps do, or it would not be their floor.
      {"/draftd.v1.Drafter/Echo", {&DrafterService::Echo, &polling_echoes_}},
      {"/draftd.v1.Corpora/Load", {bind_front(&CorporaService::Load, &corpora_)}},
      {"/draftd.v1.Corpora/Export", {bind_front(&CorporaService::Export, &corpora_)}},
      {"/draftd.v1.Corpora/List", {Unary(&CorporaService::List, &corpora_)}},
      {"/draftd.v1.Corpora/Drop", {Unary(&CorporaService::Drop, &corpora_)}},
      {"/draftd.v1.Masker/Mask", {bind_front(service::Mask, std::ref(coordinator))}},
      {"/draftd.v1.Masker/MaskInPlace", {bind_front(service::MaskInPlace, std::ref(coordinator))}},
  };
}

absl::Status Routes::Handle(GrpcCall& call) {
  absl::Status status = Catching([&] { return Run(call); });
  if (!status.ok() && options_.on_failed_call) options_.on_failed_call(status);
  return status;
}

absl::Status Routes::Run(GrpcCall& call) {
  const auto route = routes_.find(call.method());
  if (route == routes_.end()) {
    return absl::UnimplementedError("this daemon has no method " + Quoted(call.method()));
  }
  DRAFTD_ASSIGN_OR_RETURN(const Caller* const caller, credentials_.Identify(call.identity()));
  const Slots::Hold place = calls_.Take(1);
  if (!place) return LimitReached(calls_.limit(), "calls in progress");
  call.Admit(*caller, route->second.polling);
  absl::Status status = route->second.handler(call);
  return call.read_status().ok() ? status : call.read_status();
}

absl::Status Routes::StepStream(Call& call) {
  StepChannel channel(call, lanes_, polling_steps_, coordinator_, options_.max_message_bytes);
  service::StepBuffers buffers;
  const auto send = [&] { return channel.Write(buffers.request, buffers.reply); };
  while (channel.Read(buffers.request) && drafter_.AnswerStep(call.caller(), buffers, send)) {
    // Clearing would keep each open's memory for as long as the stream lasts.
    if (!buffers.request.opens().empty()) buffers.request = {};
  }
  return channel.status();
}

}  // namespace draftd::transport
