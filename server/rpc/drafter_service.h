// The Drafter service, over an engine.
#pragma once

#include <cstdint>
#include <vector>

#include "draftd/v1/draftd.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/server_options.h"
#include "server/rpc/service.h"

namespace draftd::rpc {

class DrafterService final : public Service {
 public:
  static constexpr char kName[] = "draftd.v1.Drafter";

  DrafterService(Gate& gate, Engine& engine, ServerOptions options, grpc::ServerBuilder& builder);

 private:
  // Kept between the steps of a stream, for its capacity.
  struct Scratch {
    v1::StepRequest request;
    std::vector<Open> opens;
    StepOutput output;
    v1::StepReply reply;
  };

  absl::Status StepStream(Call& call);
  absl::Status Step(Call& call);
  absl::Status ReadHistory(const Caller& caller, const v1::ReadHistoryRequest& request,
                           v1::ReadHistoryReply& reply);
  absl::Status GetInfo(const Caller& caller, const v1::GetInfoRequest& request,
                       v1::GetInfoReply& reply);
  absl::Status Inspect(const Caller& caller, const v1::InspectRequest& request,
                       v1::InspectReply& reply);
  absl::Status Echo(Call& call);

  // Runs the request and writes its reply. False if the caller has gone.
  bool AnswerStep(Call& call, Scratch& scratch);

  Engine& engine_;
  const ServerOptions options_;
  const uint64_t instance_id_;
};

}  // namespace draftd::rpc
