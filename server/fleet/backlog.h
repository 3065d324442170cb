// The loads and drops that the broker could not be given at once. They are sent when it is back.
#pragma once

#include <list>
#include <memory>

#include "server/fleet/change.h"
#include "server/fleet/connector.h"

namespace draftd::fleet {

// Thread-safe.
class Backlog {
 public:
  // Takes up the changes in the options' folder. All three must outlive the result.
  static absl::StatusOr<std::unique_ptr<Backlog>> Open(const Options& options,
                                                       const Connector& connector, Totals& totals);
  ~Backlog() { stopping_ = true; }

  // Returns once it is on disk, if there is a folder. False if too much is waiting, and it is given
  // up. One change of any size is always taken.
  bool Add(Change change);

 private:
  Backlog(const Options& options, const Connector& connector, Totals& totals)
      : options_(options), connector_(connector), totals_(totals) {}

  void Enqueue(Change change);
  // Sends changes until one fails.
  void SendSome();

  const Options& options_;
  const Connector& connector_;
  Totals& totals_;
  std::atomic<bool> stopping_ = false;
  Mutex mutex_;
  std::list<Change> waiting_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  const PeriodicThread thread_{std::chrono::milliseconds(100), [this] { SendSome(); }};
};

}  // namespace draftd::fleet
