// A request's handle on the corpus that it names: it finds that corpus, and publishes to it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/core/step.h"
#include "server/corpus/store.h"

namespace draftd {

// It never keeps a corpus alive. While there is none of that name and tokenizer, the request runs
// without one. It is shown only the request's output, so it cannot publish a prompt or a hint, and
// every length here counts tokens of that output. Not thread-safe.
class CorpusHandle {
 public:
  // Fails if the key is malformed, or names a corpus that has another tokenizer.
  static absl::Status Check(CorpusStore& store, const CorpusKey& key);
  // The key must have passed that check. Makes the corpus if the request is to feed it. Only what
  // follows the output that the open brings will be published.
  static absl::StatusOr<CorpusHandle> Create(CorpusStore& store, const Open& open);
  // What the two have in common is left to the parent to publish.
  CorpusHandle Fork(int32_t length) const;

  // Null if there is none now.
  std::shared_ptr<Corpus> corpus();
  // The same as comparing with corpus(), without touching a count that all clients share.
  bool Is(const std::shared_ptr<SharedSource>& other) const {
    return !corpus_.owner_before(other) && !other.owner_before(corpus_);
  }
  blend::Tag tag() const { return tag_; }

  // Publishes the part of the output that is due, as far as its first stop token. Returns the
  // corpus, if there was any.
  std::shared_ptr<Corpus> PublishDue(std::span<const Token> output, bool closing);
  // What has been published stays.
  void Truncate(int32_t length) {
    published_ = std::min(published_, length);
    before_stop_ = std::min(before_stop_, length);
  }

 private:
  CorpusHandle(CorpusStore& store, const Open& open);

  // The output up to its first stop token, with that token.
  std::span<const Token> UntilStop(std::span<const Token> output);

  CorpusStore* store_;
  CorpusKey key_;
  Publish publish_;
  blend::Tag tag_;
  int32_t published_;               // Or passed over, for following a stop token.
  std::vector<Token> stop_tokens_;  // Sorted.
  int32_t before_stop_ = 0;         // Tokens that are known to come before any of them.
  uint64_t generation_;             // The store's, when the corpus was last looked for.
  std::weak_ptr<Corpus> corpus_;
};

}  // namespace draftd
