// How much the daemon accepts. The limits that cannot be set are in kernels/batch/token.h.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace draftd {

inline constexpr size_t kMaxNameBytes = 256;
// With a budget of their own, in one run of the daemon.
inline constexpr size_t kMaxTenants = 65536;

// The highest setting of Limits::request_tokens: a history and a hint of this length fit one text.
inline constexpr int32_t kMaxRequestTokens = 4'000'000;

// What Limits::corpus_bytes counts for each token. A corpus really takes a little less.
inline constexpr size_t kCorpusBytesPerToken = 24;

struct Limits {
  size_t memory_bytes = size_t{8} << 30;
  size_t tenant_memory_bytes = 0;    // 0: no limit of its own.
  int32_t request_tokens = 1 << 21;  // In a history, and again in a hint.
  int32_t step_rows = 16384;         // In each section of a step.
  int32_t client_requests = 65536;
  int32_t clients = 4096;
  int32_t queued_rows = 1 << 18;  // Of all steps that are waiting for a batch, or in one.
  std::chrono::seconds lease{60};
  size_t corpus_bytes = size_t{3} << 30;  // Of each one.
  int32_t corpora = 65536;
  std::chrono::seconds corpus_idle{0};  // 0: for ever.
  // What compiling one grammar may take: CPU time, and memory outside memory_bytes.
  std::chrono::seconds grammar_time{10};
  size_t grammar_memory_bytes = size_t{1} << 30;
  bool takes_forecasts = true;  // Only weights that know them gain from them.
};

// INVALID_ARGUMENT, naming the limit that is out of range.
absl::Status CheckLimits(const Limits& limits);

}  // namespace draftd
