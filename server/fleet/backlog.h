// The loads and drops that the broker does not have yet. Those that it cannot be given at once are
// sent when it is back, or has room.
#pragma once

#include <list>
#include <memory>
#include <optional>

#include "server/fleet/backlog_folder.h"
#include "server/fleet/connector.h"
#include "server/fleet/fleet.h"

namespace draftd::fleet {

// A change is listed from before it takes effect here, so that no drop can miss it. Thread-safe.
class Backlog {
 public:
  // It starts with the changes that were saved. The first three must outlive this.
  Backlog(const Options& options, const Connector& connector, Totals& totals, size_t max_lines,
          std::vector<SavedChange> saved);
  // Tries once more to save what waits in memory alone.
  ~Backlog();

  // Calls `apply`, which makes the change here. If that succeeds, the change goes to `broker`,
  // which may be null, or else waits. One load of any size may always wait. DATA_LOSS if it waits,
  // and the state folder could not take it.
  absl::StatusOr<Outcome> Submit(Change change, absl::FunctionRef<absl::Status()> apply,
                                 const Broker* broker);
  // Has the broker rid, in the background, of text that a drop has left there.
  void RepeatDrop(const CorpusName& name, int64_t time);
  // Gives up the topic's loads from before that time, and removes their files. Returns how many
  // tokens they had.
  absl::StatusOr<uint64_t> ForgetLoads(const std::string& topic, int64_t time);

  // The times of the topic's latest drop and latest change of either kind, or 0.
  struct Times {
    int64_t drop = 0;
    int64_t any = 0;
  };
  Times Latest(const std::string& topic) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Item;
  using Items = std::list<std::shared_ptr<Item>>;

  // Lists it, as the caller's to work on.
  std::shared_ptr<Item> List(Change change, std::string path);
  bool HasRoomFor(const Item& item) const;
  // Leaves it to the thread.
  void Enqueue(Item& item);
  static absl::Status Save(Item& item);
  absl::Status Remove(Item& item);
  absl::Status Send(Item& item, const Broker& broker, Clock::time_point deadline);
  void LogFailure(const absl::Status& cause) const;
  // Null if none is due.
  std::shared_ptr<Item> TakeTurn();
  // Tries each change that is due, until the broker fails.
  void SendSome();

  const Options& options_;
  const Connector& connector_;
  Totals& totals_;
  const size_t max_lines_;
  std::atomic<bool> stopping_ = false;
  mutable Mutex mutex_;
  Items items_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the loads that wait.
  std::optional<PeriodicThread> thread_;
};

}  // namespace draftd::fleet
