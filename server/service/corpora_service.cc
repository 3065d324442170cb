#include "server/service/corpora_service.h"

#include "server/service/wire.h"
#include "server/snapshot/messages.h"

namespace draftd::service {

absl::Status CorporaService::Load(Call& call) {
  LoadAssembler assembler(store_, call.caller());
  for (v1::LoadRequest request; call.Read(request);) {
    DRAFTD_RETURN_IF_ERROR(assembler.Take(request));
    if (!request.commit()) continue;
    v1::CorpusInfo reply;
    const absl::Status committed = Commit(assembler.load(), assembler.may_expire(), reply);
    // After DATA_LOSS the text is in the corpus, whose own file may still take it.
    if (committed.ok() || absl::IsDataLoss(committed)) {
      DRAFTD_RETURN_IF_ERROR(Save(assembler.load().key().full_name()));
    }
    DRAFTD_RETURN_IF_ERROR(committed);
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
  if (fleet_ == nullptr) return DropHere({tenant, request.name()});
  DRAFTD_ASSIGN_OR_RETURN(const fleet::Outcome outcome, fleet_->Drop({tenant, request.name()}));
  reply.set_broker(ToWire(outcome));
  return absl::OkStatus();
}

absl::Status CorporaService::DropHere(const CorpusName& name) {
  absl::Status dropped = store_.Drop(name.second, name.first);
  if (snapshots_ == nullptr) return dropped;
  const absl::StatusOr<bool> queued = remove_queued_loads_(name);
  const absl::StatusOr<bool> set_aside = snapshots_->SaveDrop(name);
  if (!queued.ok()) return fleet::NotYetOnDisk(queued.status());
  if (!set_aside.ok()) return fleet::NotYetOnDisk(set_aside.status());
  return *queued || *set_aside ? absl::OkStatus() : dropped;
}

absl::Status CorporaService::Save(const CorpusName& name) const {
  const absl::Status status = snapshots_ == nullptr ? absl::OkStatus() : snapshots_->Save(name);
  return status.ok() ? absl::OkStatus() : fleet::NotYetOnDisk(status);
}

}  // namespace draftd::service
