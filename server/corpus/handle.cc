#include "server/corpus/handle.h"

#include <utility>

namespace draftd {
namespace {

// A running request publishes whole lines, and enough of them to be worth their line of context.
constexpr int32_t kChunkTokens = 2 * blend::kLineTokens;

}  // namespace

CorpusHandle::CorpusHandle(CorpusStore& store, CorpusKey key, Publish publish, int32_t length)
    : store_(&store),
      key_(std::move(key)),
      publish_(publish),
      tag_(store.NewTag()),
      published_(length),
      generation_(store.generation()) {}

absl::Status CorpusHandle::Check(CorpusStore& store, const CorpusKey& key) {
  DRAFTD_RETURN_IF_ERROR(CheckCorpusKey(key));
  return store.Find(key, /*create=*/false).status();
}

absl::StatusOr<CorpusHandle> CorpusHandle::Create(CorpusStore& store, const CorpusKey& key,
                                                  Publish publish, int32_t length) {
  CorpusHandle handle(store, key, publish, length);
  DRAFTD_ASSIGN_OR_RETURN(handle.corpus_, store.Find(key, /*create=*/publish != Publish::kNever));
  store.NoteUse(key);
  return handle;
}

CorpusHandle CorpusHandle::Fork(int32_t length) const {
  CorpusHandle fork = *this;
  fork.tag_ = store_->NewTag();
  fork.published_ = length;
  return fork;
}

std::shared_ptr<Corpus> CorpusHandle::corpus() {
  std::shared_ptr<Corpus> corpus = corpus_.lock();
  // Another client's step may be keeping a dropped corpus alive.
  if (corpus && corpus->closed()) corpus = nullptr;
  if (!corpus && generation_ != store_->generation()) {
    generation_ = store_->generation();
    corpus_ = corpus = store_->Find(key_, /*create=*/false).value_or(nullptr);
  }
  return corpus;
}

std::shared_ptr<Corpus> CorpusHandle::PublishDue(std::span<const Token> history, bool closing) {
  int32_t count = static_cast<int32_t>(history.size()) - published_;
  if (!closing) count = publish_ == Publish::kRunning ? count - count % kChunkTokens : 0;
  if (count == 0 || publish_ == Publish::kNever) return nullptr;
  std::shared_ptr<Corpus> target = corpus();
  if (target) {
    target->Publish({history.first(published_), history.subspan(published_, count), tag_});
  }
  published_ += count;
  return target;
}

}  // namespace draftd
