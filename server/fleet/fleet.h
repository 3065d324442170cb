// Shares a daemon's corpora with all the others that use the same broker. docs/fleet.md says how.
#pragma once

#include <memory>
#include <string>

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

// Thread-safe. No step ever waits for it.
class Fleet {
 public:
  // It starts without the broker if need be. `on_dropped` is told of each corpus that another
  // daemon's drop has removed. The store must outlive the result, and take no calls while that is
  // destroyed.
  static absl::StatusOr<std::unique_ptr<Fleet>> Start(
      Options options, CorpusStore& store, std::function<void(const CorpusName&)> on_dropped);
  virtual ~Fleet() = default;

  // These two do what the store's calls of those names do, and then tell the broker. They wait for
  // it while it answers.
  virtual absl::StatusOr<std::pair<CorpusInfo, Outcome>> Commit(CorpusLoad& load,
                                                                bool may_expire) = 0;
  // NOT_FOUND only if the broker is known to have no text of the corpus either.
  virtual absl::StatusOr<Outcome> Drop(const CorpusName& name) = 0;

  virtual Health health() const = 0;
  virtual const Totals& totals() const = 0;
};

}  // namespace draftd::fleet
