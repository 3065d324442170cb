// How long a stream of steps waits for its next message on a busy core, on either transport.
//
// A thread that sleeps is slow to wake, and often wakes on another core, where a step takes twice
// as long.
#pragma once

#include <chrono>

namespace draftd::transport {

// It is longer than a decode step.
inline constexpr std::chrono::milliseconds kPollingTime(100);

}  // namespace draftd::transport
