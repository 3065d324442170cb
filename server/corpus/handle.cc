#include "server/corpus/handle.h"

#include <algorithm>
#include <utility>

namespace draftd {
namespace {

// A running request publishes enough tokens at a time to be worth their line of context. The
// protocol promises this number, and clients count on it.
constexpr int32_t kChunkTokens = 2 * blend::kLineTokens;

}  // namespace

CorpusHandle::CorpusHandle(CorpusStore& store, const Open& open)
    : store_(&store),
      key_(open.corpus),
      publish_(open.publish),
      tag_(store.NewTag()),
      published_(open.output_length),
      stop_tokens_(open.stop_tokens.begin(), open.stop_tokens.end()),
      generation_(store.generation()) {
  std::ranges::sort(stop_tokens_);
}

absl::Status CorpusHandle::Check(CorpusStore& store, const CorpusKey& key) {
  DRAFTD_RETURN_IF_ERROR(CheckCorpusKey(key));
  return store.Find(key, /*create=*/false).status();
}

absl::StatusOr<CorpusHandle> CorpusHandle::Create(CorpusStore& store, const Open& open) {
  CorpusHandle handle(store, open);
  DRAFTD_ASSIGN_OR_RETURN(handle.corpus_,
                          store.Find(open.corpus, /*create=*/open.publish != Publish::kNever));
  store.NoteUse(open.corpus);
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

std::shared_ptr<Corpus> CorpusHandle::PublishDue(std::span<const Token> output, bool closing) {
  int32_t count = static_cast<int32_t>(output.size()) - published_;
  if (!closing) count = publish_ == Publish::kRunning ? count - count % kChunkTokens : 0;
  if (count == 0 || publish_ == Publish::kNever) return nullptr;
  const size_t begin = std::exchange(published_, published_ + count);
  output = UntilStop(output.first(published_));
  std::shared_ptr<Corpus> target = output.size() > begin ? corpus() : nullptr;
  if (target) target->Publish({output.first(begin), output.subspan(begin), tag_});
  return target;
}

std::span<const Token> CorpusHandle::UntilStop(std::span<const Token> output) {
  for (; before_stop_ < std::ssize(output); ++before_stop_) {
    if (std::ranges::binary_search(stop_tokens_, output[before_stop_])) {
      return output.first(before_stop_ + 1);
    }
  }
  return output;
}

}  // namespace draftd
