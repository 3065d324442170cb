// The daemon's life: restore, serve, watch over the back end, and stop.
#pragma once

#include <chrono>
#include <functional>

#include "server/flags.h"

namespace draftd {

struct Lifecycle {
  // Waits for at most that long, and returns whether the daemon has been told to stop.
  std::function<bool(std::chrono::milliseconds)> await_stop;
  // Called as stopping begins. A back end or a disk that hangs can keep it from ever ending.
  std::function<void()> on_stopping;
};

// Listens only once corpora are restored. Returns, having drained and saved, when it is told to
// stop; or with the cause, if it cannot start, the back end fails for good, or the last save fails.
absl::Status RunDaemon(Flags flags, std::unique_ptr<Backend> backend, const Lifecycle& lifecycle);

}  // namespace draftd
