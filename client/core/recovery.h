// The settings for how a client reacts when the daemon fails.
#pragma once

#include <cstdint>

#include "client/core/timer.h"

namespace draftd::client::core {

// What a client does when its daemon fails. draftd/drafter.h gives the meanings and the defaults.
struct Recovery {
  int misses;
  int reopens_per_step;
  Duration jitter;
  int64_t open_tokens_per_step;
  Duration reconnect;
  Duration patience;
};

}  // namespace draftd::client::core
