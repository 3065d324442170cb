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

namespace draftd {

// Each member is constant or thread-safe.
struct Resources {
  Resources(std::unique_ptr<Backend> backend, const Limits& limits, uint32_t hash_seed,
            int index_threads)
      : limits(limits),
        hash_seed(hash_seed),
        backend(std::move(backend)),
        budget(limits.memory_bytes),
        batcher(*this->backend),
        indexer(index_threads),
        corpora({.backend = this->backend.get(),
                 .indexer = &indexer,
                 .host = {&HostMemory(), &budget, MemoryBudget::Purpose::kCorpus},
                 .device = {&this->backend->memory(), &budget, MemoryBudget::Purpose::kCorpus},
                 .max_lines = limits.corpus_bytes / kCorpusBytesPerToken / blend::kLineTokens},
                limits, batcher) {}

  Heap host_heap() { return {&HostMemory(), &budget}; }
  Heap backend_heap() { return {&backend->memory(), &budget}; }

  const Limits limits;
  const uint32_t hash_seed;
  const std::unique_ptr<Backend> backend;
  MemoryBudget budget;
  Batcher batcher;
  Indexer indexer;
  CorpusStore corpora;
};

}  // namespace draftd
