// The Corpora service, over an engine's corpus store.
#pragma once

#include "draftd/v1/draftd.grpc.pb.h"
#include "server/ops/snapshots.h"
#include "server/rpc/credentials.h"

namespace draftd::rpc {

class CorporaService final : public v1::Corpora::Service {
 public:
  // `snapshots` may be null.
  CorporaService(CorpusStore& store, const Credentials& credentials, ops::Snapshots* snapshots)
      : store_(store), credentials_(credentials), snapshots_(snapshots) {}

  grpc::Status Load(grpc::ServerContext* context, grpc::ServerReader<v1::LoadRequest>* reader,
                    v1::CorpusInfo* reply) override;
  grpc::Status Export(grpc::ServerContext* context, const v1::ExportRequest* request,
                      grpc::ServerWriter<v1::LoadRequest>* writer) override;
  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListReply* reply) override;
  grpc::Status Drop(grpc::ServerContext* context, const v1::DropRequest* request,
                    v1::DropReply* reply) override;

 private:
  absl::Status Save(const CorpusName& name) const;

  CorpusStore& store_;
  const Credentials& credentials_;
  ops::Snapshots* const snapshots_;
};

}  // namespace draftd::rpc
