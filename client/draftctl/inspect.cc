#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"

namespace draftd::ctl {
namespace {

Report TotalsReport(const v1::InspectReply& reply) {
  int64_t requests = 0;
  int64_t tokens = 0;
  Report clients = Report::array();
  for (const auto& client : reply.clients()) {
    requests += client.requests();
    tokens += client.tokens();
    clients.push_back(Fields(client));
  }
  Report report = {{"requests", requests}, {"tokens", tokens}};
  report.update(Fields(reply));
  report["clients"] = clients;
  return report;
}

Report RequestsReport(const v1::InspectReply& reply) {
  Report requests = Report::array();
  for (const auto& request : reply.requests()) requests.push_back(Fields(request));
  return Report::object({{"requests", requests}});
}

}  // namespace

absl::StatusOr<Report> Inspect(const GlobalFlags& global, const InspectCommand& command) {
  v1::InspectRequest request;
  request.set_client_id(command.client);
  if (command.request) request.set_id(*command.request);
  DRAFTD_ASSIGN_OR_RETURN(const v1::InspectReply reply, Connect(global).Inspect(request));
  return command.client.empty() ? TotalsReport(reply) : RequestsReport(reply);
}

}  // namespace draftd::ctl
