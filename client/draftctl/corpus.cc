#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/report.h"
#include "draftd/corpus_load.h"
#include "tools/trace/token_files.h"

namespace draftd::ctl {
namespace {

Report InfoReport(const v1::CorpusInfo& info) {
  return {{"name", info.name()},
          {"tokenizer_id", info.tokenizer_id()},
          {"tokens", info.tokens()},
          {"bytes", info.bytes()}};
}

}  // namespace

absl::Status AddCorpus(const GlobalFlags& global, const AddCorpusCommand& command) {
  v1::LoadRequest header;
  header.set_name(command.name);
  header.set_tokenizer_id(command.vocabulary.tokenizer_id);
  header.set_vocab_size(command.vocabulary.size);
  client::CorpusLoad load(Connect(global), header, std::chrono::hours(1));
  // The daemon's error may be about an earlier line, so it is kept apart from the reader's.
  absl::Status sent;
  const absl::Status read = trace::ForEachDocument(
      command.file, [&](const trace::Tokens& context, const trace::Tokens& tokens) {
        return sent = load.Add(context, tokens);
      });
  DRAFTD_RETURN_IF_ERROR(sent);
  DRAFTD_RETURN_IF_ERROR(read);
  DRAFTD_ASSIGN_OR_RETURN(const v1::CorpusInfo info, load.Commit());
  Print(InfoReport(info), global.json);
  return absl::OkStatus();
}

absl::Status ListCorpora(const GlobalFlags& global) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::ListReply reply, Connect(global).ListCorpora());
  Report corpora = Report::array();
  for (const v1::CorpusInfo& info : reply.corpora()) corpora.push_back(InfoReport(info));
  Print(Report::object({{"corpora", corpora}}), global.json);
  return absl::OkStatus();
}

absl::Status DropCorpus(const GlobalFlags& global, const DropCorpusCommand& command) {
  DRAFTD_RETURN_IF_ERROR(Connect(global).DropCorpus(command.name));
  Print(Report::object({{"dropped", command.name}}), global.json);
  return absl::OkStatus();
}

}  // namespace draftd::ctl
