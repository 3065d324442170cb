// Translation between the protocol's messages and the server's plain types. It checks nothing
// that the coordinator checks.
#pragma once

#include <vector>

#include "draftd/v1/draftd.pb.h"
#include "server/coordinator/coordinator.h"
#include "server/fleet/fleet.h"

namespace draftd::service {

// The result borrows from `request`, and from `opens`, which is overwritten.
StepInput FromWire(const v1::StepRequest& request, const DraftOptions& defaults,
                   std::vector<Open>& opens);

v1::BrokerOutcome ToWire(fleet::Outcome outcome);
void ToWire(const fleet::Fleet& fleet, v1::BrokerStatus& wire);
void ToWire(const CorpusInfo& info, v1::CorpusInfo& wire);
void ToWire(const absl::Status& status, v1::Error& wire);
// Replaces all of the reply but its instance id, and keeps its memory.
void ToWire(const StepInput& step, const absl::Status& status, const StepOutput& output,
            v1::StepReply& wire);
void ToWire(const DraftOptions& options, v1::DraftOptions& wire);
void ToWire(const Limits& limits, v1::Limits& wire);
void ToWire(const Totals& totals, v1::InspectReply& wire);
void ToWire(const RequestInfo& info, v1::InspectReply::Request& wire);
void ToWire(const Explanation& explanation, v1::ExplainReply::Request& wire);

}  // namespace draftd::service
