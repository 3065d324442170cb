// The Corpora service, over an engine's corpus store.
#pragma once

#include "draftd/v1/draftd.pb.h"
#include "server/ops/snapshots.h"
#include "server/rpc/service.h"

namespace draftd::rpc {

class CorporaService final : public Service {
 public:
  static constexpr char kName[] = "draftd.v1.Corpora";

  // `snapshots` may be null.
  CorporaService(Gate& gate, CorpusStore& store, ops::Snapshots* snapshots);

 private:
  absl::Status Load(Call& call);
  absl::Status Export(Call& call);
  absl::Status List(const Caller& caller, const v1::ListRequest& request, v1::ListReply& reply);
  absl::Status Drop(const Caller& caller, const v1::DropRequest& request, v1::DropReply& reply);

  absl::Status Save(const CorpusName& name) const;

  CorpusStore& store_;
  ops::Snapshots* const snapshots_;
};

}  // namespace draftd::rpc
