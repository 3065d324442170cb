#include "kernels/blend/corpus_ring.h"

#include <algorithm>

namespace draftd::blend {

size_t CorpusRing::BytesFor(size_t lines) {
  return lines * sizeof(Line) + IndexView::WordsFor(lines * kLineTokens) * sizeof(uint32_t);
}

absl::StatusOr<std::unique_ptr<CorpusRing>> CorpusRing::Build(Backend& backend, Heap heap,
                                                              std::span<const Token> tokens,
                                                              std::span<const Tag> tags,
                                                              Position begin, size_t capacity) {
  std::unique_ptr<CorpusRing> ring(new CorpusRing(heap));
  const size_t token_capacity = capacity * kLineTokens;
  DRAFTD_ASSIGN_OR_RETURN(ring->tokens_, Buffer<Token>::Upload(heap, tokens, token_capacity));
  DRAFTD_ASSIGN_OR_RETURN(ring->tags_, Buffer<Tag>::Upload(heap, tags, capacity));
  DRAFTD_ASSIGN_OR_RETURN(ring->words_,
                          Buffer<uint32_t>::Upload(heap, {}, IndexView::WordsFor(token_capacity)));
  ring->first_ = begin;
  ring->end_ = begin + static_cast<Position>(tokens.size());
  if (!tokens.empty()) std::ranges::copy(tokens.last(kLongestOrder), ring->last_tokens_);
  DRAFTD_RETURN_IF_ERROR(backend.BuildIndex(ring->view()));
  return ring;
}

SourceView CorpusRing::view() const {
  const auto ring = static_cast<uint32_t>(tokens_.capacity());
  const uint32_t written = end_ - first_;
  return {.tokens = tokens_.data(),
          .tags = tags_.data(),
          .index = {words_.data(), ring / kBucketSlots},
          .begin = end_ - std::min(written, ring),
          .end = end_,
          .lap = end_ - written % ring,
          .ring = ring};
}

Feed CorpusRing::MakeFeed(const Line& line) {
  const SourceView source = view();
  const uint32_t offset = source.Offset(end_);
  Feed feed = {.destination = source.tokens + offset,
               .destination_tag = source.tags + offset / kLineTokens,
               .index = source.index,
               .position = end_,
               .tag = line.tag,
               .overwrites = source.end - source.begin == source.ring};
  std::ranges::copy(line.tokens, std::ranges::copy(last_tokens_, feed.tokens).out);
  std::ranges::copy(std::span(line.tokens).last(kLongestOrder), last_tokens_);
  end_ += kLineTokens;
  return feed;
}

}  // namespace draftd::blend
