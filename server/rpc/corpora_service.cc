#include "server/rpc/corpora_service.h"

#include "absl/strings/str_cat.h"
#include "base/grpc_status.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {
namespace {

absl::StatusOr<CorpusInfo> RunLoad(CorpusStore& store,
                                   grpc::ServerReader<v1::LoadRequest>& reader) {
  std::shared_ptr<CorpusStore::Load> load;
  int64_t vocab_size = 0;
  int64_t documents = 0;
  for (v1::LoadRequest request; reader.Read(&request);) {
    if (!load) {
      DRAFTD_ASSIGN_OR_RETURN(load, store.BeginLoad({request.name(), request.tokenizer_id()}));
      vocab_size = VocabSizeFromWire(request.vocab_size());
    }
    for (const v1::Document& document : request.documents()) {
      ++documents;
      if (const absl::Status status = load->Add(FromWire(document), vocab_size); !status.ok()) {
        return absl::Status(status.code(),
                            absl::StrCat("document ", documents, ": ", status.message()));
      }
    }
    if (request.commit()) return load->Commit();
  }
  return absl::AbortedError("the load ended without a commit, and nothing was added");
}

}  // namespace

grpc::Status CorporaService::Load(grpc::ServerContext* /*context*/,
                                  grpc::ServerReader<v1::LoadRequest>* reader,
                                  v1::CorpusInfo* reply) {
  const absl::StatusOr<CorpusInfo> info = RunLoad(store_, *reader);
  if (info.ok()) ToWire(*info, *reply);
  return ToGrpc(info.status());
}

grpc::Status CorporaService::List(grpc::ServerContext* /*context*/,
                                  const v1::ListRequest* /*request*/, v1::ListReply* reply) {
  for (const CorpusInfo& info : store_.List()) ToWire(info, *reply->add_corpora());
  return grpc::Status::OK;
}

grpc::Status CorporaService::Drop(grpc::ServerContext* /*context*/, const v1::DropRequest* request,
                                  v1::DropReply* /*reply*/) {
  return ToGrpc(store_.Drop(request->name()));
}

}  // namespace draftd::rpc
