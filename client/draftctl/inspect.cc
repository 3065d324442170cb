#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/report.h"

namespace draftd::ctl {
namespace {

Report TotalsReport(const v1::InspectReply& reply) {
  int64_t requests = 0;
  int64_t tokens = 0;
  Report clients = Report::array();
  for (const auto& client : reply.clients()) {
    requests += client.requests();
    tokens += client.tokens();
    clients.push_back({{"id", client.id()},
                       {"requests", client.requests()},
                       {"tokens", client.tokens()},
                       {"bytes", client.bytes()}});
  }
  return {{"requests", requests},
          {"tokens", tokens},
          {"used_bytes", reply.used_bytes()},
          {"steps", reply.steps()},
          {"batches", reply.batches()},
          {"drafted_tokens", reply.drafted_tokens()},
          {"clients", clients}};
}

Report RequestsReport(const v1::InspectReply& reply) {
  Report requests = Report::array();
  for (const auto& request : reply.requests()) {
    requests.push_back({{"id", request.id()},
                        {"policy", Name(request.policy())},
                        {"length", request.length()},
                        {"prompt_length", request.prompt_length()},
                        {"indexed_length", request.indexed_length()},
                        {"last_match_length", request.last_match_length()},
                        {"last_source", Name(request.last_source())},
                        {"host_bytes", request.host_bytes()},
                        {"device_bytes", request.device_bytes()}});
  }
  return Report::object({{"requests", requests}});
}

}  // namespace

absl::Status Inspect(const GlobalFlags& global, const InspectCommand& command) {
  v1::InspectRequest request;
  request.set_client_id(command.client);
  if (command.request) request.set_id(*command.request);
  DRAFTD_ASSIGN_OR_RETURN(const v1::InspectReply reply, Connect(global).Inspect(request));
  Print(command.client.empty() ? TotalsReport(reply) : RequestsReport(reply), global.json);
  return absl::OkStatus();
}

}  // namespace draftd::ctl
