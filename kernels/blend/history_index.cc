#include "kernels/blend/history_index.h"

namespace draftd::blend {

absl::StatusOr<std::unique_ptr<HistoryIndex>> HistoryIndex::Build(IndexBuilder& builder, Heap heap,
                                                                  Token* text, int32_t length) {
  auto index = std::make_unique<HistoryIndex>(heap);
  DRAFTD_ASSIGN_OR_RETURN(index->words_,
                          Buffer<uint32_t>::Upload(heap, {}, index->SizeFor(length)));
  DRAFTD_RETURN_IF_ERROR(builder.BuildIndex({.tokens = text,
                                             .index = {index->words_.data(), index->bucket_count_},
                                             .end = static_cast<Position>(length)}));
  index->indexed_ = length;
  return index;
}

size_t HistoryIndex::SizeFor(int32_t length) {
  const size_t words = IndexView::WordsFor(WithHeadroom(length));
  bucket_count_ = static_cast<uint32_t>(words / IndexView::kWordsPerBucket);
  return words;
}

absl::Status HistoryIndex::PrepareRow(Row& row, Outcome& /*outcome*/) {
  if (indexed_ == 0) DRAFTD_RETURN_IF_ERROR(words_.ReserveExactly(SizeFor(row.length)));
  row.index = IndexKind::kBlend;
  row.blend.index = {words_.data(), bucket_count_};
  row.blend.indexed = indexed_;
  return absl::OkStatus();
}

void HistoryIndex::ApplyResult(const Row& row, const Outcome& /*outcome*/) {
  indexed_ = row.length;
}

absl::StatusOr<std::unique_ptr<TextIndex>> HistoryIndex::Clone() const {
  auto clone = std::make_unique<HistoryIndex>(words_.heap());
  DRAFTD_ASSIGN_OR_RETURN(clone->words_, words_.Clone());
  clone->bucket_count_ = bucket_count_;
  clone->indexed_ = indexed_;
  return clone;
}

}  // namespace draftd::blend
