// The Corpora service, over an engine's corpus store.
#pragma once

#include "draftd/v1/draftd.grpc.pb.h"
#include "server/engine/corpus/store.h"

namespace draftd::rpc {

class CorporaService final : public v1::Corpora::Service {
 public:
  explicit CorporaService(CorpusStore& store) : store_(store) {}

  grpc::Status Load(grpc::ServerContext* context, grpc::ServerReader<v1::LoadRequest>* reader,
                    v1::CorpusInfo* reply) override;
  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListReply* reply) override;
  grpc::Status Drop(grpc::ServerContext* context, const v1::DropRequest* request,
                    v1::DropReply* reply) override;

 private:
  CorpusStore& store_;
};

}  // namespace draftd::rpc
