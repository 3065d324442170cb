#include "kernels/blend/corpus_ring.h"

#include <algorithm>
#include <vector>

namespace draftd::blend {

absl::StatusOr<std::unique_ptr<CorpusRing>> CorpusRing::Allocate(Heap heap, size_t capacity) {
  std::unique_ptr<CorpusRing> ring(new CorpusRing(heap));
  DRAFTD_ASSIGN_OR_RETURN(ring->tokens_, Buffer<Token>::Upload(heap, {}, capacity * kLineTokens));
  DRAFTD_ASSIGN_OR_RETURN(ring->tags_, Buffer<Tag>::Upload(heap, {}, capacity));
  DRAFTD_ASSIGN_OR_RETURN(ring->words_, Buffer<uint32_t>::Upload(
                                            heap, {}, IndexView::WordsFor(capacity * kLineTokens)));
  return ring;
}

absl::Status CorpusRing::Fill(IndexBuilder& builder, Position begin, size_t count,
                              absl::FunctionRef<const Line&(size_t)> line) {
  // A megabyte at a time, since a whole copy would be memory that no budget knows of.
  constexpr size_t kPieceLines = 8192;
  std::vector<Token> tokens;
  std::vector<Tag> tags;
  for (size_t first = 0; first < count; first += kPieceLines) {
    tokens.clear();
    tags.clear();
    for (size_t i = first; i < std::min(count, first + kPieceLines); ++i) {
      const Line& next = line(i);
      tokens.insert(tokens.end(), std::begin(next.tokens), std::end(next.tokens));
      tags.push_back(next.tag);
    }
    DRAFTD_RETURN_IF_ERROR(tokens_.Write(first * kLineTokens, tokens));
    DRAFTD_RETURN_IF_ERROR(tags_.Write(first, tags));
  }
  first_ = begin;
  end_ = begin + static_cast<Position>(count * kLineTokens);
  if (count > 0) std::ranges::copy(std::span(tokens).last(kLongestOrder), last_tokens_);
  return builder.BuildIndex(view());
}

SourceView CorpusRing::view() const {
  const auto ring = static_cast<uint32_t>(tokens_.capacity());
  const uint32_t written = end_ - first_;
  return {.tokens = tokens_.data(),
          .tags = tags_.data(),
          .index = {words_.data(),
                    static_cast<uint32_t>(words_.capacity() / IndexView::kWordsPerBucket)},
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
