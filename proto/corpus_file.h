// A corpus in a file, as the messages that would load it. docs/snapshots.md gives the format.
#pragma once

#include <functional>
#include <istream>
#include <string>

#include "absl/status/status.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd {

// Takes each message of a corpus in turn. The last has `commit`.
using CorpusSink = std::function<absl::Status(const v1::LoadRequest&)>;

// Replaces the file with all that `source` gives its sink, or leaves it as it was. Only its owner
// can read it.
absl::Status WriteCorpusFile(const std::string& path,
                             const std::function<absl::Status(const CorpusSink&)>& source);

// Each message is checked before the sink gets it, and the last only if the file ends there.
// DATA_LOSS for a damaged file, and FAILED_PRECONDITION for one of a later version.
absl::Status ReadCorpusFile(const std::string& path, const CorpusSink& sink);
absl::Status ReadCorpus(std::istream& file, const CorpusSink& sink);

}  // namespace draftd
