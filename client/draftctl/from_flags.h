// The client library's objects, made from flags.
#pragma once

#include <string>

#include "client/draftctl/commands.h"
#include "draftd/connection.h"

namespace draftd::ctl {

client::Connection Connect(const GlobalFlags& global);

// The settings that the flags give every request; the id and tokens are left out.
absl::StatusOr<v1::Open> OpenSettings(const GlobalFlags& global, const DraftFlags& flags);

// Parses the token list given as `flag` into `field`.
absl::Status SetTokens(const char* flag, const std::string& text,
                       google::protobuf::RepeatedField<int32_t>* field);

}  // namespace draftd::ctl
