#include "server/rpc/corpora_service.h"

#include "absl/strings/str_cat.h"
#include "server/ops/corpus_messages.h"
#include "server/rpc/authenticate.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {

grpc::Status CorporaService::Load(grpc::ServerContext* context,
                                  grpc::ServerReader<v1::LoadRequest>* reader,
                                  v1::CorpusInfo* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  ops::CorpusLoader loader(store_, caller);
  for (v1::LoadRequest request; reader->Read(&request);) {
    if (const absl::Status status = loader.Take(request); !status.ok()) return ToGrpc(status);
    if (!loader.committed()) continue;
    ToWire(*loader.committed(), *reply);
    return ToGrpc(Save(loader.name()));
  }
  return {grpc::ABORTED, "the load ended without a commit, and nothing was added"};
}

grpc::Status CorporaService::Export(grpc::ServerContext* context, const v1::ExportRequest* request,
                                    grpc::ServerWriter<v1::LoadRequest>* writer) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  const auto tenant = caller.TenantFor(request->tenant());
  if (!tenant.ok()) return ToGrpc(tenant.status());
  const auto image = store_.Image({*tenant, request->name()});
  if (!image.ok()) return ToGrpc(image.status());
  return ToGrpc(ops::WriteMessages(*image, [&](const v1::LoadRequest& message) {
    return writer->Write(message) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  }));
}

grpc::Status CorporaService::List(grpc::ServerContext* context, const v1::ListRequest* request,
                                  v1::ListReply* reply) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  const auto tenant = caller.TenantFor(request->tenant());
  if (!tenant.ok()) return ToGrpc(tenant.status());
  for (const CorpusInfo& info : store_.List(*tenant)) ToWire(info, *reply->add_corpora());
  return grpc::Status::OK;
}

grpc::Status CorporaService::Drop(grpc::ServerContext* context, const v1::DropRequest* request,
                                  v1::DropReply* /*reply*/) {
  DRAFTD_AUTHENTICATE(caller, credentials_, context);
  const auto tenant = caller.TenantFor(request->tenant());
  if (!tenant.ok()) return ToGrpc(tenant.status());
  const absl::Status dropped = store_.Drop(request->name(), *tenant);
  return ToGrpc(dropped.ok() ? Save({*tenant, request->name()}) : dropped);
}

absl::Status CorporaService::Save(const CorpusName& name) const {
  absl::Status status = snapshots_ == nullptr ? absl::OkStatus() : snapshots_->Save(name);
  if (status.ok()) return status;
  return absl::DataLossError(absl::StrCat("done, but not yet on disk: ", status.message()));
}

}  // namespace draftd::rpc
