#include "server/core/limits.h"

#include <limits>

#include "base/status_macros.h"
#include "server/core/checks.h"

namespace draftd {

absl::Status CheckLimits(const Limits& limits) {
  static_assert(2 * kMaxRequestTokens + 1 + kMaxDraftTokens <= kMaxTextTokens);
  constexpr int32_t kAny = std::numeric_limits<int32_t>::max();
  // Keeps every offset into a step's arrays far inside 32 bits.
  constexpr int32_t kMaxStepRows = 1 << 16;
  // Less than this holds hardly one request, and more is a mistake, such as a negative number.
  constexpr int64_t kLeastMemory = 32 << 10;
  constexpr int64_t kMostMemory = int64_t{1} << 50;
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("memory", static_cast<int64_t>(limits.memory_bytes), kLeastMemory, kMostMemory));
  if (limits.tenant_memory_bytes != 0) {
    DRAFTD_RETURN_IF_ERROR(CheckRange("tenant_memory",
                                      static_cast<int64_t>(limits.tenant_memory_bytes),
                                      kLeastMemory, kMostMemory));
  }
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("max_request_tokens", limits.request_tokens, 1, kMaxRequestTokens));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_step_rows", limits.step_rows, 1, kMaxStepRows));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_client_requests", limits.client_requests, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_clients", limits.clients, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_queued_rows", limits.queued_rows, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("lease_seconds", limits.lease.count(), 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_corpora", limits.corpora, 0, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("corpus_idle_seconds", limits.corpus_idle.count(), 0, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("grammar_seconds", limits.grammar_time.count(), 1, 3600));
  DRAFTD_RETURN_IF_ERROR(CheckRange(
      "grammar_memory", static_cast<int64_t>(limits.grammar_memory_bytes), 128 << 20, kMostMemory));
  // At most 2^30 tokens, which leaves positions as much again to rise before a rebuild.
  return CheckRange("max_corpus_bytes", static_cast<int64_t>(limits.corpus_bytes), 32 << 10,
                    kCorpusBytesPerToken << 30);
}

}  // namespace draftd
