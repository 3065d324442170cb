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
  // Does what fleet::RemoveQueuedLoads does.
  using RemoveQueuedLoads = std::function<absl::StatusOr<bool>(const CorpusName&)>;

  // The two pointers may be null. All three must outlive this.
  CorporaService(CorpusStore& store, Snapshots* snapshots, fleet::Fleet* fleet,
                 RemoveQueuedLoads remove_queued_loads)
      : store_(store),
        snapshots_(snapshots),
        fleet_(fleet),
        remove_queued_loads_(std::move(remove_queued_loads)) {}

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
  const RemoveQueuedLoads remove_queued_loads_;
};

}  // namespace draftd::service
