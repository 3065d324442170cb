// Keeps a connection to the broker, whichever of its servers is up.
#pragma once

#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/periodic_thread.h"
#include "server/fleet/broker.h"

namespace draftd::fleet {

// Thread-safe. It connects in the background, so a daemon can start without its broker.
class Connector {
 public:
  // The options must outlive this. It waits a moment for the first attempt to connect.
  explicit Connector(const Options& options);

  // Null while there is none. Each new connection is a new Broker.
  std::shared_ptr<const Broker> broker() const;
  // Why there is none.
  std::string problem() const;

 private:
  void Maintain();
  void Set(absl::StatusOr<std::shared_ptr<const Broker>> broker);

  const Options& options_;
  // These two are the thread's.
  std::vector<std::string> urls_;
  std::chrono::steady_clock::time_point next_call_;
  mutable Mutex mutex_;
  CondVar changed_;
  bool tried_ ABSL_GUARDED_BY(mutex_) = false;
  absl::StatusOr<std::shared_ptr<const Broker>> broker_ ABSL_GUARDED_BY(mutex_) =
      absl::UnavailableError("it has not answered yet");
  const PeriodicThread thread_{std::chrono::milliseconds(20), [this] { Maintain(); }};
};

}  // namespace draftd::fleet
