// What all the clients of one daemon share.
#pragma once

#include <cstdint>
#include <memory>

#include "base/slots.h"
#include "kernels/backend/backend.h"
#include "kernels/runtime/buffer.h"
#include "server/core/limits.h"
#include "server/core/observer.h"
#include "server/core/tenants.h"
#include "server/corpus/store.h"
#include "server/schedule/batcher.h"
#include "server/schedule/indexer.h"

namespace draftd {

namespace grammar {
class Store;
}  // namespace grammar

// Each member is constant or thread-safe.
struct Resources {
  Resources(std::unique_ptr<Backend> backend, const Limits& limits, uint32_t hash_seed,
            int index_threads, Observer& observer = no_observer);
  ~Resources();

  const Limits limits;
  const uint32_t hash_seed;
  Observer& observer;
  const std::unique_ptr<Backend> backend;
  TenantBudgets budgets;
  Slots queued_rows;
  Batcher batcher;
  CorpusStore corpora;
  // These two are last, since their threads use the rest.
  Indexer indexer;
  const std::unique_ptr<grammar::Store> grammars;
};

}  // namespace draftd
