// Shares a daemon's corpora with all the others that use the same broker. docs/design/fleet.md says
// how.
#pragma once

#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "server/corpus/store.h"
#include "server/fleet/options.h"

namespace draftd::fleet {

// What became of a load or a drop, as BrokerOutcome in draftd.proto.
enum class Outcome : uint8_t { kStored, kQueued, kRefused };

struct Health {
  bool connected = false;
  std::string problem;  // Why it is not.
  double lag_seconds = 0;
  size_t corpora = 0;
};

// What a drop does to the files of corpora. The functions are Snapshots' SaveDrop and
// RemoveSetAside, and `set_aside` has the hashes that the second takes.
struct SavedCorpora {
  std::function<absl::StatusOr<bool>(const CorpusName&, int64_t time)> save_drop = [](auto&&...) {
    return false;
  };
  std::function<absl::StatusOr<bool>(const std::string& hash, int64_t time)> remove_set_aside;
  std::vector<std::string> set_aside;
};

// Thread-safe. No step ever waits for it.
class Fleet {
 public:
  // It starts without the broker if need be. The store must outlive the result, and take no calls
  // while that is destroyed.
  static absl::StatusOr<std::unique_ptr<Fleet>> Start(Options options, CorpusStore& store,
                                                      SavedCorpora saved);
  virtual ~Fleet() = default;

  // These two do what the store's calls of those names do, and then tell the broker. They wait for
  // it while it answers. After DATA_LOSS the change has been made, but may not outlive the daemon.
  //
  // RESOURCE_EXHAUSTED, with nothing added, if the broker has no room for the load.
  virtual absl::StatusOr<std::pair<CorpusInfo, Outcome>> Commit(CorpusLoad& load,
                                                                bool may_expire) = 0;
  // It also removes the text from the state folder. NOT_FOUND only if that had none, and the broker
  // is known to have none either.
  virtual absl::StatusOr<Outcome> Drop(const CorpusName& name) = 0;

  virtual Health health() const = 0;
  virtual const Totals& totals() const = 0;
};

// For a drop on a daemon that has no broker, but may have had one: removes the corpus's loads that
// still wait in the state folder. Returns whether there were any.
absl::StatusOr<bool> RemoveQueuedLoads(const std::string& state_folder, const CorpusName& name);

// The DATA_LOSS of a load or a drop that has taken effect, but could not be saved.
inline absl::Status NotYetOnDisk(const absl::Status& cause) {
  return absl::DataLossError(absl::StrCat("done, but not yet on disk: ", cause.message()));
}

}  // namespace draftd::fleet
