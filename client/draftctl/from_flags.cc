#include "client/draftctl/from_flags.h"

#include <algorithm>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/core/too_old.h"
#include "client/trace/token_files.h"
#include "draftd/session.h"

namespace draftd::ctl {
namespace {

// A daemon takes a corpus from its broker only once a request has named it.
absl::StatusOr<bool> ComesFromBroker(const GlobalFlags& global, const DraftFlags& flags) {
  const client::Connection connection = Connect(global);
  client::Session session(connection, "draftctl");
  client::Step step;
  DRAFTD_ASSIGN_OR_RETURN(*step.message().add_opens(), OpenSettings(global, flags));
  client::Reply reply;
  DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
  DRAFTD_RETURN_IF_ERROR(reply.FirstError());
  const client::Deadline deadline = client::Clock::now() + std::chrono::seconds(1);
  while (client::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    DRAFTD_ASSIGN_OR_RETURN(const auto corpus, FindCorpus(global, flags.corpus));
    if (corpus) return true;
  }
  return false;
}

}  // namespace

client::Connection Connect(const GlobalFlags& global) {
  return client::Connection(global.server,
                            std::chrono::ceil<std::chrono::milliseconds>(
                                std::chrono::duration<double>(global.timeout_seconds)),
                            global.credentials, global.routing_key);
}

absl::Status CheckDaemon(const GlobalFlags& global) {
  const absl::StatusOr<v1::GetInfoReply> info = Connect(global).GetInfo();
  if (info.ok()) return CheckDaemon(*info);
  return absl::IsUnavailable(info.status()) ? absl::OkStatus() : info.status();
}

absl::Status CheckDaemon(const v1::GetInfoReply& info) {
  if (!client::core::IsTooOld(info.limits().SerializeAsString())) return absl::OkStatus();
  return absl::FailedPreconditionError(client::core::TooOldError().message);
}

client::CorpusLoad BeginLoad(const GlobalFlags& global, const std::string& name,
                             const VocabularyFlags& vocabulary) {
  v1::LoadRequest header;
  header.set_name(name);
  header.set_tenant(global.tenant);
  header.set_tokenizer_id(vocabulary.tokenizer_id);
  header.set_vocab_size(vocabulary.size);
  return {Connect(global), header, kTransferTimeout};
}

absl::StatusOr<v1::Open> OpenSettings(const GlobalFlags& global, const DraftFlags& flags) {
  v1::Open open;
  open.set_tenant(global.tenant);
  v1::DraftOptions& options = *open.mutable_options();
  if (v1::Policy policy{};
      v1::Policy_Parse("POLICY_" + absl::AsciiStrToUpper(flags.policy), &policy)) {
    options.set_policy(policy);
  }
  if (flags.max_draft) options.set_max_draft(*flags.max_draft);
  if (flags.min_ngram) options.set_min_ngram(*flags.min_ngram);
  if (flags.max_ngram) options.set_max_ngram(*flags.max_ngram);
  options.set_split_prompt(flags.split_prompt);
  options.set_tree(flags.tree);
  if (flags.draft_cost) options.set_draft_cost(*flags.draft_cost);
  open.set_corpus(flags.corpus);
  if (v1::Publish publish{};
      !flags.corpus.empty() &&
      v1::Publish_Parse("PUBLISH_" + absl::AsciiStrToUpper(flags.publish), &publish)) {
    open.set_publish(publish);
  }
  open.set_vocab_size(flags.vocabulary.size);
  open.set_tokenizer_id(flags.vocabulary.tokenizer_id);
  DRAFTD_RETURN_IF_ERROR(SetTokens("--stop", flags.stop_tokens, open.mutable_stop_tokens()));
  DRAFTD_RETURN_IF_ERROR(SetTokens("--ban", flags.banned_tokens, open.mutable_banned_tokens()));
  return open;
}

absl::StatusOr<std::optional<v1::CorpusInfo>> FindCorpus(const GlobalFlags& global,
                                                         const std::string& name) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::ListReply reply, Connect(global).ListCorpora(global.tenant));
  const auto found = std::ranges::find(reply.corpora(), name, &v1::CorpusInfo::name);
  return found == reply.corpora().end() ? std::nullopt : std::optional(*found);
}

absl::Status CheckCorpus(const GlobalFlags& global, const DraftFlags& flags) {
  if (flags.corpus.empty() || flags.publish != "never") return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(const auto corpus, FindCorpus(global, flags.corpus));
  if (corpus) return absl::OkStatus();
  const std::string missing = absl::StrCat("there is no corpus \"", Escaped(flags.corpus), "\"");
  DRAFTD_ASSIGN_OR_RETURN(const v1::GetInfoReply info, Connect(global).GetInfo());
  if (!info.has_broker()) return absl::NotFoundError(missing);
  DRAFTD_ASSIGN_OR_RETURN(const bool came, ComesFromBroker(global, flags));
  return came ? absl::OkStatus()
              : absl::NotFoundError(missing + ", or it has yet to come from the broker");
}

absl::Status SetTokens(const char* flag, const std::string& text,
                       google::protobuf::RepeatedField<int32_t>* field) {
  const auto tokens = trace::ParseTokens(text);
  if (!tokens.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", tokens.status().message()));
  }
  field->Assign(tokens->begin(), tokens->end());
  return absl::OkStatus();
}

}  // namespace draftd::ctl
