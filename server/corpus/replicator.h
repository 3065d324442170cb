// The interface through which what requests do with corpora reaches other daemons.
#pragma once

#include "server/core/corpus_key.h"
#include "server/corpus/stream_place.h"
#include "server/corpus/text.h"

namespace draftd {

// It is called on the step path, from many threads, and under locks. So each call must be quick,
// and must not call back.
class Replicator {
 public:
  virtual ~Replicator() = default;

  // A request has named the corpus, which may not exist here.
  virtual void OnUse(const CorpusKey& key) = 0;
  // A request has published the last `lines` of `text`. One corpus's calls come in order.
  virtual void OnPublish(const CorpusKey& key, const Stamp& stamp, const CorpusText& text,
                         size_t lines) = 0;
};

}  // namespace draftd
