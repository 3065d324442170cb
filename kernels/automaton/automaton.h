// The owner of one request's suffix automaton.
#pragma once

#include <memory>
#include <span>

#include "kernels/batch/automaton_layout.h"
#include "kernels/batch/text_index.h"
#include "kernels/runtime/buffer.h"

namespace draftd::automaton {

class Automaton final : public TextIndex {
 public:
  // The automaton of the empty text. The seed changes its layout, and never a draft.
  Automaton(Heap heap, uint32_t hash_seed);

  // Builds on the host, where a chain of dependent loads is faster, and copies the result to
  // `heap`. Only the copy is charged to the heap's budget.
  static absl::StatusOr<std::unique_ptr<Automaton>> Build(Heap heap, uint32_t hash_seed,
                                                          std::span<const Token> text);

  int32_t indexed() const override { return progress_.indexed; }
  size_t bytes() const override { return prefixes_.bytes() + cells_.bytes(); }
  absl::Status PrepareRow(Row& row, Outcome& outcome) override;
  void ApplyResult(const Row& row, const Outcome& outcome) override;
  absl::StatusOr<std::unique_ptr<TextIndex>> Clone() const override;

  // Valid until the next PrepareRow.
  View view() const;
  const Progress& progress() const { return progress_; }

 private:
  size_t CellsNeeded(int32_t new_tokens) const;
  absl::Status Reserve(int32_t length);

  uint32_t hash_seed_;
  Buffer<PrefixState> prefixes_;
  Buffer<Cell> cells_;
  Progress progress_;
};

}  // namespace draftd::automaton
