#include "absl/strings/str_cat.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/report.h"
#include "client/src/unary_call.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace draftd::ctl {
namespace {

namespace health = grpc::health::v1;

Report LimitsReport(const v1::Limits& limits) {
  return {{"memory_bytes", limits.memory_bytes()},
          {"max_message_bytes", limits.max_message_bytes()},
          {"max_request_tokens", limits.max_request_tokens()},
          {"max_step_rows", limits.max_step_rows()},
          {"max_client_requests", limits.max_client_requests()},
          {"max_clients", limits.max_clients()},
          {"max_calls", limits.max_calls()},
          {"max_queued_rows", limits.max_queued_rows()},
          {"lease_seconds", limits.lease_seconds()},
          {"max_draft", limits.max_draft()},
          {"max_ngram", limits.max_ngram()},
          {"max_forbidden_tokens", limits.max_forbidden_tokens()},
          {"max_corpus_bytes", limits.max_corpus_bytes()},
          {"tenant_memory_bytes", limits.tenant_memory_bytes()},
          {"max_corpora", limits.max_corpora()},
          {"corpus_idle_seconds", limits.corpus_idle_seconds()},
          {"grammar_seconds", limits.grammar_seconds()},
          {"grammar_memory_bytes", limits.grammar_memory_bytes()}};
}

Report DefaultsReport(const v1::DraftOptions& defaults) {
  return {{"policy", Name(defaults.policy())},
          {"max_draft", defaults.max_draft()},
          {"min_ngram", defaults.min_ngram()},
          {"max_ngram", defaults.max_ngram()},
          {"draft_cost", defaults.draft_cost()}};
}

Report BrokerReport(const v1::BrokerStatus& broker) {
  Report report = {{"connected", broker.connected()},
                   {"lag_seconds", broker.lag_seconds()},
                   {"corpora", broker.corpora()},
                   {"sent_tokens", broker.sent_tokens()},
                   {"received_tokens", broker.received_tokens()},
                   {"waiting_tokens", broker.waiting_tokens()},
                   {"unsent_tokens", broker.unsent_tokens()},
                   {"missed_tokens", broker.missed_tokens()},
                   {"bad_messages", broker.bad_messages()}};
  if (!broker.connected()) report["problem"] = broker.problem();
  return report;
}

}  // namespace

absl::Status Health(const GlobalFlags& global, const HealthCommand& command) {
  const client::Connection connection = Connect(global);
  DRAFTD_ASSIGN_OR_RETURN(
      const auto check,
      client::UnaryCall(connection, &health::Health::Stub::Check, health::HealthCheckRequest()));
  const std::string& status = health::HealthCheckResponse::ServingStatus_Name(check.status());
  if (check.status() != health::HealthCheckResponse::SERVING) {
    return absl::FailedPreconditionError("the daemon reports " + status);
  }
  if (command.probe) {
    Print({{"status", status}}, global.json);
    return absl::OkStatus();
  }
  DRAFTD_ASSIGN_OR_RETURN(const v1::GetInfoReply info, connection.GetInfo());
  DRAFTD_RETURN_IF_ERROR(CheckDaemon(info));
  Report report = {{"status", status},
                   {"version", info.version()},
                   {"instance_id", absl::StrCat(absl::Hex(info.instance_id(), absl::kZeroPad16))},
                   {"device", info.device()},
                   {"device_reason", info.device_reason()},
                   {"defaults", DefaultsReport(info.defaults())},
                   {"limits", LimitsReport(info.limits())}};
  if (info.has_broker()) report["broker"] = BrokerReport(info.broker());
  Print(report, global.json);
  return absl::OkStatus();
}

}  // namespace draftd::ctl
