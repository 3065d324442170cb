#include "server/rpc/corpora_service.h"

#include "absl/strings/str_cat.h"
#include "server/ops/corpus_messages.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {

CorporaService::CorporaService(Gate& gate, CorpusStore& store, ops::Snapshots* snapshots)
    : Service(kName, gate), store_(store), snapshots_(snapshots) {
  Serve("Load", &CorporaService::Load);
  Serve("Export", &CorporaService::Export);
  Serve("List", &CorporaService::List);
  Serve("Drop", &CorporaService::Drop);
}

absl::Status CorporaService::Load(Call& call) {
  ops::CorpusLoader loader(store_, call.caller());
  for (v1::LoadRequest request; call.Read(request);) {
    DRAFTD_RETURN_IF_ERROR(loader.Take(request));
    if (!loader.committed()) continue;
    DRAFTD_RETURN_IF_ERROR(Save(loader.name()));
    v1::CorpusInfo reply;
    ToWire(*loader.committed(), reply);
    call.Write(reply);
    return absl::OkStatus();
  }
  return absl::AbortedError("the load ended without a commit, and nothing was added");
}

absl::Status CorporaService::Export(Call& call) {
  v1::ExportRequest request;
  if (!call.Read(request)) return NoMessage();
  DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, call.caller().TenantFor(request.tenant()));
  DRAFTD_ASSIGN_OR_RETURN(const CorpusImage image, store_.Image({tenant, request.name()}));
  return ops::WriteMessages(image, [&](const v1::LoadRequest& message) {
    return call.Write(message) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  });
}

absl::Status CorporaService::List(const Caller& caller, const v1::ListRequest& request,
                                  v1::ListReply& reply) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, caller.TenantFor(request.tenant()));
  for (const CorpusInfo& info : store_.List(tenant)) ToWire(info, *reply.add_corpora());
  return absl::OkStatus();
}

absl::Status CorporaService::Drop(const Caller& caller, const v1::DropRequest& request,
                                  v1::DropReply& /*reply*/) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, caller.TenantFor(request.tenant()));
  DRAFTD_RETURN_IF_ERROR(store_.Drop(request.name(), tenant));
  return Save({tenant, request.name()});
}

absl::Status CorporaService::Save(const CorpusName& name) const {
  absl::Status status = snapshots_ == nullptr ? absl::OkStatus() : snapshots_->Save(name);
  if (status.ok()) return status;
  return absl::DataLossError(absl::StrCat("done, but not yet on disk: ", status.message()));
}

}  // namespace draftd::rpc
