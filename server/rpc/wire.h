// Translation between the protocol's messages and the engine's types. It checks nothing that the
// engine checks.
#pragma once

#include <span>
#include <vector>

#include "draftd/v1/draftd.pb.h"
#include "server/engine/engine.h"

namespace draftd::rpc {

// The result borrows from `request`, and from `opens`, which is overwritten.
StepInput FromWire(const v1::StepRequest& request, const DraftOptions& defaults,
                   std::vector<Open>& opens);

void ToWire(const CorpusInfo& info, v1::CorpusInfo& wire);
void ToWire(const absl::Status& status, v1::Error& wire);
// Replaces all of the reply but its instance id, and keeps its memory.
void ToWire(const StepInput& step, const absl::Status& status, const StepOutput& output,
            v1::StepReply& wire);
void ToWire(const DraftOptions& options, v1::DraftOptions& wire);
void ToWire(const Limits& limits, v1::Limits& wire);
void ToWire(const EngineTotals& totals, v1::InspectReply& wire);
void ToWire(const RequestInfo& info, v1::InspectReply::Request& wire);

}  // namespace draftd::rpc
