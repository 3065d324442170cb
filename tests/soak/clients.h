// The soak's clients. Each makes seeded random steps, and holds every exact draft to brute force.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <stop_token>

#include "draftd/connection.h"

namespace draftd::test {

inline constexpr std::chrono::milliseconds kSoakDeadline(100);

struct SoakCounts {
  std::atomic<int64_t> steps = 0;
  std::atomic<int64_t> checked_drafts = 0;  // That were not empty.
  std::atomic<int64_t> lane_steps = 0;
  std::atomic<int64_t> failed_steps = 0;
  std::atomic<int64_t> refused_rows = 0;  // For lack of memory.
  std::atomic<int64_t> dropped_streams = 0;
  std::atomic<int64_t> latest_micros = 0;  // The furthest that a call went past its deadline.
};

// Speaks the protocol itself, sees every error, and now and then drops its stream in mid-step.
void RunSessionClient(const std::stop_token& stop, const client::Connection& connection,
                      uint32_t seed, SoakCounts& counts);
// Leaves recovery to the library.
void RunDrafterClient(const std::stop_token& stop, const client::Connection& connection,
                      uint32_t seed, SoakCounts& counts);

}  // namespace draftd::test
