// Measures what speculation would have given, for an engine that is handed no drafts.
#pragma once

#include <utility>

#include "client/core/client.h"

namespace draftd::client::core {

// Follows each draft as the real tokens come, and asks for the next only when the engine would
// have: after the first token that the draft lacks. A reply is collected a step later, so that
// nobody waits for it. Not thread-safe.
class Shadow {
 public:
  struct Totals {
    int64_t tokens = 0;
    int64_t steps = 0;  // That those tokens would have taken.
  };

  // Appends to each request its row of `added`.
  void Step(Client& client, std::span<const uint64_t> ids,
            std::span<const std::span<const int32_t>> added, Duration deadline);

  Totals totals() const { return totals_; }

 private:
  // A request's draft, and the node that its real tokens have reached.
  struct Walk {
    // False if the draft lacks that token.
    bool Follow(int32_t token);

    std::vector<int32_t> tokens;
    std::vector<int32_t> parents;  // Empty for a chain.
    int32_t node = -1;
  };

  void Collect(Client& client);

  std::unordered_map<uint64_t, Walk> walks_;
  std::vector<uint64_t> asked_;
  std::shared_ptr<PendingStep> pending_;
  Totals totals_;
};

}  // namespace draftd::client::core
