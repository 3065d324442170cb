// The client library's objects, made from flags.
#pragma once

#include <optional>
#include <string>

#include "client/draftctl/commands.h"
#include "draftd/connection.h"
#include "draftd/corpus_load.h"

namespace draftd::ctl {

// For all of a corpus to travel.
inline constexpr std::chrono::hours kTransferTimeout(1);

client::Connection Connect(const GlobalFlags& global);

// These fail if the daemon is too old. One that is not there passes, so that a command can first
// report what is wrong with its own input.
absl::Status CheckDaemon(const GlobalFlags& global);
absl::Status CheckDaemon(const v1::GetInfoReply& info);

client::CorpusLoad BeginLoad(const GlobalFlags& global, const std::string& name,
                             const VocabularyFlags& vocabulary);

// The settings that the flags give every request; the id and tokens are left out.
absl::StatusOr<v1::Open> OpenSettings(const GlobalFlags& global, const DraftFlags& flags);

// Nothing if the tenant has no corpus of that name.
absl::StatusOr<std::optional<v1::CorpusInfo>> FindCorpus(const GlobalFlags& global,
                                                         const std::string& name);
// NOT_FOUND if the flags name a corpus that is not there, and that no request would make. The
// daemon itself would draft without it.
absl::Status CheckCorpus(const GlobalFlags& global, const DraftFlags& flags);

// Parses the token list given as `flag` into `field`.
absl::Status SetTokens(const char* flag, const std::string& text,
                       google::protobuf::RepeatedField<int32_t>* field);

}  // namespace draftd::ctl
