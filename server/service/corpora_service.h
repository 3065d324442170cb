// The calls that load, export, list and drop corpora. draftd.proto gives their meaning.
#pragma once

#include "draftd/v1/draftd.pb.h"
#include "server/fleet/fleet.h"
#include "server/service/call.h"
#include "server/snapshot/snapshots.h"

namespace draftd::service {

// Thread-safe.
class CorporaService {
 public:
  // The last two may be null. All must outlive this.
  CorporaService(CorpusStore& store, Snapshots* snapshots, fleet::Fleet* fleet)
      : store_(store), snapshots_(snapshots), fleet_(fleet) {}

  absl::Status Load(Call& call);
  absl::Status Export(Call& call);
  absl::Status List(const Caller& caller, const v1::ListRequest& request, v1::ListReply& reply);
  absl::Status Drop(const Caller& caller, const v1::DropRequest& request, v1::DropReply& reply);

 private:
  absl::Status Commit(CorpusLoad& load, bool may_expire, v1::CorpusInfo& reply);
  // For a daemon with no broker.
  absl::Status DropHere(const CorpusName& name);
  absl::Status Save(const CorpusName& name) const;

  CorpusStore& store_;
  Snapshots* const snapshots_;
  fleet::Fleet* const fleet_;
};

}  // namespace draftd::service
