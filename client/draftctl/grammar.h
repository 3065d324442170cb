// From a grammar's file and a vocabulary to the parts of an open.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/draftctl/commands.h"

namespace draftd::ctl {

// An open with only a vocabulary, and a grammar that lacks its source.
absl::StatusOr<v1::Open> GrammarSettings(const GrammarFlags& flags);

// Reads a grammar's file, without any byte-order mark.
absl::Status ReadSource(const std::string& path, std::string& source);

}  // namespace draftd::ctl
