// The owner of blend's index of one request's text.
#pragma once

#include <memory>

#include "kernels/batch/text_index.h"
#include "kernels/blend/index_builder.h"
#include "kernels/runtime/buffer.h"

namespace draftd::blend {

// It takes its size from the first text that it sees. It goes on working when the text outgrows
// that, with more crowded buckets, until its owner builds a larger one.
class HistoryIndex final : public TextIndex {
 public:
  explicit HistoryIndex(Heap heap) : words_(heap) {}

  // `text` is in the heap's memory.
  static absl::StatusOr<std::unique_ptr<HistoryIndex>> Build(IndexBuilder& builder, Heap heap,
                                                             Token* text, int32_t length);

  int32_t indexed() const override { return indexed_; }
  size_t bytes() const override { return words_.bytes(); }
  bool outgrown() const override { return indexed_ > int64_t{bucket_count_} * kBucketSlots; }
  absl::Status PrepareRow(Row& row, Outcome& outcome) override;
  void ApplyResult(const Row& row, const Outcome& outcome) override;
  absl::StatusOr<std::unique_ptr<TextIndex>> Clone() const override;

 private:
  // Picks the size for a text of `length` tokens, and returns it in words.
  size_t SizeFor(int32_t length);

  Buffer<uint32_t> words_;
  uint32_t bucket_count_ = 0;
  int32_t indexed_ = 0;
};

}  // namespace draftd::blend
