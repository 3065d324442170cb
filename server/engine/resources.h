// What all the clients of one engine share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "base/slots.h"
#include "kernels/device/backend.h"
#include "kernels/device/buffer.h"
#include "server/engine/batcher.h"
#include "server/engine/corpus/evictor.h"
#include "server/engine/corpus/store.h"
#include "server/engine/indexer.h"
#include "server/engine/limits.h"
#include "server/engine/observer.h"
#include "server/engine/tenants.h"

namespace draftd {

// Each member is constant or thread-safe.
struct Resources {
  Resources(std::unique_ptr<Backend> backend, const Limits& limits, uint32_t hash_seed,
            int index_threads, Observer& observer = no_observer)
      : limits(limits),
        hash_seed(hash_seed),
        observer(observer),
        backend(std::move(backend)),
        budgets(limits, std::bind_front(&Evictor::MakeRoom, &evictor)),
        queued_rows(limits.queued_rows),
        batcher(*this->backend, observer),
        corpora(*this->backend, indexer, budgets, limits, batcher, observer),
        evictor(corpora, batcher),
        indexer(index_threads) {}

  const Limits limits;
  const uint32_t hash_seed;
  Observer& observer;
  const std::unique_ptr<Backend> backend;
  TenantBudgets budgets;
  Slots queued_rows;
  Batcher batcher;
  CorpusStore corpora;
  Evictor evictor;
  Indexer indexer;  // Last, since its jobs use the rest.
};

}  // namespace draftd
