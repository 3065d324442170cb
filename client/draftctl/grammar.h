// From the files of a grammar and a vocabulary to the parts of an open.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/draftctl/commands.h"

namespace draftd::ctl {

// An open with only a vocabulary, and a grammar that lacks its source. The vocabulary's file may
// be compressed. It is a tokenizer.json, or has lines of a token in base 64 and its id.
absl::StatusOr<v1::Open> GrammarSettings(const GrammarFlags& flags);

// Reads a grammar's file, without any byte-order mark.
absl::Status ReadSource(const std::string& path, std::string& source);

}  // namespace draftd::ctl
