// A request's handle on the corpus that it names: it finds that corpus, and publishes to it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "server/core/draft_options.h"
#include "server/corpus/store.h"

namespace draftd {

// It never keeps a corpus alive. While there is none of that name and tokenizer, the request runs
// without one. Not thread-safe.
class CorpusHandle {
 public:
  // Fails if the key is malformed, or names a corpus that has another tokenizer.
  static absl::Status Check(CorpusStore& store, const CorpusKey& key);
  // The key must have passed that check. Makes the corpus if the request is to feed it. Only what
  // follows the first `length` tokens of the history will be published.
  static absl::StatusOr<CorpusHandle> Create(CorpusStore& store, const CorpusKey& key,
                                             Publish publish, int32_t length);
  // What the two have in common is left to the parent to publish.
  CorpusHandle Fork(int32_t length) const;

  // Null if there is none now.
  std::shared_ptr<Corpus> corpus();
  // The same as comparing with corpus(), without touching a count that all clients share.
  bool Is(const std::shared_ptr<SharedSource>& other) const {
    return !corpus_.owner_before(other) && !other.owner_before(corpus_);
  }
  blend::Tag tag() const { return tag_; }

  // Publishes the part of the history that is due. Returns the corpus, if there was any.
  std::shared_ptr<Corpus> PublishDue(std::span<const Token> history, bool closing);
  // What has been published stays.
  void Truncate(int32_t length) { published_ = std::min(published_, length); }

 private:
  CorpusHandle(CorpusStore& store, CorpusKey key, Publish publish, int32_t length);

  CorpusStore* store_;
  CorpusKey key_;
  Publish publish_;
  blend::Tag tag_;
  int32_t published_;
  uint64_t generation_;  // The store's, when the corpus was last looked for.
  std::weak_ptr<Corpus> corpus_;
};

}  // namespace draftd
