#include "server/service/corpora_service.h"

#include "absl/strings/str_cat.h"
#include "server/service/wire.h"
#include "server/snapshot/messages.h"

namespace draftd::service {

absl::Status CorporaService::Load(Call& call) {
  LoadAssembler assembler(store_, call.caller());
  for (v1::LoadRequest request; call.Read(request);) {
    DRAFTD_RETURN_IF_ERROR(assembler.Take(request));
    if (!request.commit()) continue;
    v1::CorpusInfo reply;
    DRAFTD_RETURN_IF_ERROR(Commit(assembler.load(), assembler.may_expire(), reply));
    DRAFTD_RETURN_IF_ERROR(Save(assembler.load().key().full_name()));
    call.Write(reply);
    return absl::OkStatus();
  }
  return absl::AbortedError("the load ended without a commit, and nothing was added");
}

absl::Status CorporaService::Commit(CorpusLoad& load, bool may_expire, v1::CorpusInfo& reply) {
  if (fleet_ == nullptr) {
    DRAFTD_ASSIGN_OR_RETURN(const CorpusInfo info, store_.Commit(load, may_expire));
    ToWire(info, reply);
    return absl::OkStatus();
  }
  DRAFTD_ASSIGN_OR_RETURN(const auto shared, fleet_->Commit(load, may_expire));
  ToWire(shared.first, reply);
  reply.set_broker(ToWire(shared.second));
  return absl::OkStatus();
}

absl::Status CorporaService::Export(Call& call) {
  v1::ExportRequest request;
  if (!call.Read(request)) return NoMessage();
  DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, call.caller().TenantFor(request.tenant()));
  DRAFTD_ASSIGN_OR_RETURN(const CorpusCopy corpus, store_.Copy({tenant, request.name()}));
  return WriteMessages(corpus, [&](const v1::LoadRequest& message) {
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
                                  v1::DropReply& reply) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, caller.TenantFor(request.tenant()));
  if (fleet_ == nullptr) {
    DRAFTD_RETURN_IF_ERROR(store_.Drop(request.name(), tenant));
  } else {
    DRAFTD_ASSIGN_OR_RETURN(const fleet::Outcome outcome, fleet_->Drop({tenant, request.name()}));
    reply.set_broker(ToWire(outcome));
  }
  return Save({tenant, request.name()});
}

absl::Status CorporaService::Save(const CorpusName& name) const {
  absl::Status status = snapshots_ == nullptr ? absl::OkStatus() : snapshots_->Save(name);
  if (status.ok()) return status;
  return absl::DataLossError(absl::StrCat("done, but not yet on disk: ", status.message()));
}

}  // namespace draftd::service
