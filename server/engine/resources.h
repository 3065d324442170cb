// What all the clients of one engine share.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "kernels/device/backend.h"
#include "kernels/device/buffer.h"
#include "server/engine/batcher.h"
#include "server/engine/corpus/store.h"
#include "server/engine/indexer.h"
#include "server/engine/limits.h"
#include "server/engine/tenants.h"

namespace draftd {

// Each member is constant or thread-safe.
struct Resources {
  Resources(std::unique_ptr<Backend> backend, const Limits& limits, uint32_t hash_seed,
            int index_threads)
      : limits(limits),
        hash_seed(hash_seed),
        backend(std::move(backend)),
        budgets(limits),
        batcher(*this->backend),
        indexer(index_threads),
        corpora(*this->backend, indexer, budgets, limits, batcher) {}

  const Limits limits;
  const uint32_t hash_seed;
  const std::unique_ptr<Backend> backend;
  TenantBudgets budgets;
  Batcher batcher;
  Indexer indexer;
  CorpusStore corpora;
};

}  // namespace draftd
