// A live model's answers with their forecasts, as draftd-record writes them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/trace/token_files.h"
#include "server/core/forecasts.h"

namespace draftd::train {

struct LiveRecording {
  std::vector<trace::Recording> trace;
  std::vector<std::vector<ForwardPass>> passes;       // Of each request, in order.
  std::vector<std::vector<ForwardPass>> head_passes;  // The same. Empty if it had no head.
  std::shared_ptr<const void> storage;                // That the passes borrow from.
};

// The file is one StepRequest, which may be compressed with gzip or xz. It opens each request,
// appends its response, and has a row of forecasts for each of its forward passes, and for each
// of its head's.
absl::StatusOr<LiveRecording> ReadLiveRecording(const std::string& path);

}  // namespace draftd::train
