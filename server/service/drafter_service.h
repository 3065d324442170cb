// The calls that step requests and ask about them. draftd.proto gives their meaning.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "draftd/v1/draftd.pb.h"
#include "server/coordinator/coordinator.h"
#include "server/fleet/fleet.h"
#include "server/service/call.h"

namespace draftd::service {

// What the service needs to know of the daemon around it.
struct DrafterSettings {
  DraftOptions defaults;  // For what a request leaves unset.
  // These are only passed on to callers.
  std::string device_reason;
  int32_t max_message_bytes;
  int32_t max_calls;
  const fleet::Fleet* fleet = nullptr;
};

// One step's messages. A stream uses the same for all its steps, so that they allocate nothing.
struct StepBuffers {
  v1::StepRequest request;
  v1::StepReply reply;
  std::vector<Open> opens;
  StepOutput output;
};

// Thread-safe.
class DrafterService {
 public:
  // The coordinator must outlive this.
  DrafterService(Coordinator& coordinator, DrafterSettings settings);

  // Runs buffers.request. As soon as buffers.reply is whole it calls `send`, and it returns what
  // that returns. Each transport makes its StepStream out of this.
  bool AnswerStep(const Caller& caller, StepBuffers& buffers, absl::FunctionRef<bool()> send);

  absl::Status Step(Call& call);
  absl::Status ReadHistory(const Caller& caller, const v1::ReadHistoryRequest& request,
                           v1::ReadHistoryReply& reply);
  absl::Status Explain(const Caller& caller, const v1::ExplainRequest& request,
                       v1::ExplainReply& reply);
  absl::Status GetInfo(const Caller& caller, const v1::GetInfoRequest& request,
                       v1::GetInfoReply& reply);
  absl::Status Inspect(const Caller& caller, const v1::InspectRequest& request,
                       v1::InspectReply& reply);
  static absl::Status Echo(Call& call);

 private:
  void WriteLimits(v1::Limits& wire) const;

  Coordinator& coordinator_;
  const DrafterSettings settings_;
  const uint64_t instance_id_;
};

}  // namespace draftd::service
