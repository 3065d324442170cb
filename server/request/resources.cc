#include "server/request/resources.h"

#include <utility>

#include "server/grammar/store.h"

namespace draftd {

Resources::Resources(std::unique_ptr<Backend> backend, const Limits& limits, uint32_t hash_seed,
                     int index_threads, Observer& observer)
    : limits(limits),
      hash_seed(hash_seed),
      observer(observer),
      backend(std::move(backend)),
      budgets(limits, [this](auto&&... asked) { corpora.memory().MakeRoom(asked...); }),
      queued_rows(limits.queued_rows),
      batcher(*this->backend, observer),
      corpora(*this->backend, indexer, budgets, limits, batcher, observer),
      indexer(index_threads),
      grammars(std::make_unique<grammar::Store>(limits)) {}

Resources::~Resources() = default;

}  // namespace draftd
