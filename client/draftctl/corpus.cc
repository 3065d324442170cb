#include "base/column.h"
#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/trace/token_files.h"
#include "draftd/corpus_load.h"
#include "proto/corpus_file/file.h"

namespace draftd::ctl {
namespace {

// Only a daemon that has a broker says what became of a change there.
Report CorpusReport(const google::protobuf::Message& message) {
  Report report = Fields(message);
  if (report["broker"] == "none") report.erase("broker");
  return report;
}

}  // namespace

absl::StatusOr<Report> AddCorpus(const GlobalFlags& global, const AddCorpusCommand& command) {
  client::CorpusLoad load = BeginLoad(global, command.name, command.vocabulary);
  // The daemon's error may be about an earlier line, so it is kept apart from the reader's.
  absl::Status sent;
  const absl::Status read = trace::ForEachDocument(
      command.file, [&](const trace::Tokens& tokens) { return sent = load.Add({}, tokens); });
  DRAFTD_RETURN_IF_ERROR(sent);
  DRAFTD_RETURN_IF_ERROR(read);
  DRAFTD_ASSIGN_OR_RETURN(const v1::CorpusInfo info, load.Commit());
  return CorpusReport(info);
}

absl::StatusOr<Report> ExportCorpus(const GlobalFlags& global, const CorpusFileCommand& command) {
  v1::ExportRequest request;
  request.set_name(command.name);
  request.set_tenant(global.tenant);
  DRAFTD_RETURN_IF_ERROR(WriteCorpusFile(command.file, [&](const CorpusSink& sink) {
    return Connect(global).ExportCorpus(request, kTransferTimeout, sink);
  }));
  return Report::object({{"exported", command.name}});
}

absl::StatusOr<Report> ImportCorpus(const GlobalFlags& global, const CorpusFileCommand& command) {
  std::optional<client::CorpusLoad> load;
  DRAFTD_RETURN_IF_ERROR(ReadCorpusFile(command.file, [&](const v1::LoadRequest& message) {
    if (!load) {
      v1::LoadRequest header;
      header.set_name(command.name);
      header.set_tenant(global.tenant);
      header.set_tokenizer_id(message.tokenizer_id());
      load.emplace(Connect(global), header, kTransferTimeout);
    }
    for (const v1::Document& document : message.documents()) {
      DRAFTD_RETURN_IF_ERROR(load->Add(Column(document.context()), Column(document.tokens())));
    }
    return absl::OkStatus();
  }));
  DRAFTD_ASSIGN_OR_RETURN(const v1::CorpusInfo info, load->Commit());
  return CorpusReport(info);
}

absl::StatusOr<Report> ListCorpora(const GlobalFlags& global) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::ListReply reply, Connect(global).ListCorpora(global.tenant));
  Report corpora = Report::array();
  for (const v1::CorpusInfo& info : reply.corpora()) corpora.push_back(CorpusReport(info));
  return Report::object({{"corpora", corpora}});
}

absl::StatusOr<Report> DropCorpus(const GlobalFlags& global, const DropCorpusCommand& command) {
  v1::DropReply reply;
  DRAFTD_RETURN_IF_ERROR(Connect(global).DropCorpus(command.name, global.tenant, &reply));
  Report report = Report::object({{"dropped", command.name}});
  report.update(CorpusReport(reply));
  return report;
}

}  // namespace draftd::ctl
