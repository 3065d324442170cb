#include "absl/strings/str_cat.h"
#include "client/draftctl/from_flags.h"
#include "client/src/unary_call.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace draftd::ctl {
namespace {

namespace health = grpc::health::v1;

Report DefaultsReport(const v1::DraftOptions& defaults) {
  return {{"policy", Name(defaults.policy())},
          {"max_draft", defaults.max_draft()},
          {"min_ngram", defaults.min_ngram()},
          {"max_ngram", defaults.max_ngram()},
          {"draft_cost", defaults.draft_cost()}};
}

}  // namespace

absl::StatusOr<Report> Health(const GlobalFlags& global, const HealthCommand& command) {
  const client::Connection connection = Connect(global);
  DRAFTD_ASSIGN_OR_RETURN(
      const auto check,
      client::UnaryCall(connection, &health::Health::Stub::Check, health::HealthCheckRequest()));
  const std::string& status = health::HealthCheckResponse::ServingStatus_Name(check.status());
  if (check.status() != health::HealthCheckResponse::SERVING) {
    return absl::FailedPreconditionError("the daemon reports " + status);
  }
  if (command.probe) return Report{{"status", status}};
  DRAFTD_ASSIGN_OR_RETURN(const v1::GetInfoReply info, connection.GetInfo());
  DRAFTD_RETURN_IF_ERROR(CheckDaemon(info));
  Report report = {{"status", status},
                   {"version", info.version()},
                   {"instance_id", absl::StrCat(absl::Hex(info.instance_id(), absl::kZeroPad16))},
                   {"device", info.device()},
                   {"device_reason", info.device_reason()},
                   {"defaults", DefaultsReport(info.defaults())},
                   {"limits", Fields(info.limits())}};
  if (info.has_broker()) report["broker"] = Fields(info.broker());
  if (info.broker().connected()) report["broker"].erase("problem");
  return report;
}

}  // namespace draftd::ctl
