#include "kernels/automaton/automaton.h"

#include <algorithm>
#include <limits>

#include "kernels/automaton/extender.h"

namespace draftd::automaton {

Automaton::Automaton(Heap heap, uint32_t hash_seed)
    : hash_seed_(hash_seed), prefixes_(heap), cells_(heap) {}

absl::StatusOr<std::unique_ptr<Automaton>> Automaton::Build(Heap heap, uint32_t hash_seed,
                                                            std::span<const Token> text) {
  Automaton scratch({&HostMemory(), &MemoryBudget::Unlimited()}, hash_seed);
  const auto length = static_cast<int32_t>(text.size());
  for (bool done = false; !done;) {
    DRAFTD_RETURN_IF_ERROR(scratch.Reserve(length));
    Extender<SingleLane> extender(scratch.view(), text.data(), scratch.progress_,
                                  std::numeric_limits<int64_t>::max());
    done = extender.ExtendTo(length);
    MakeCopy<SoloTeam>(scratch.view(), extender.large_copy());
    scratch.progress_ = extender.progress();
  }

  auto built = std::make_unique<Automaton>(heap, hash_seed);
  built->progress_ = scratch.progress_;
  DRAFTD_ASSIGN_OR_RETURN(built->prefixes_, Buffer<PrefixState>::Upload(
                                                heap, {scratch.prefixes_.data(), text.size() + 1},
                                                WithHeadroom(text.size())));
  DRAFTD_ASSIGN_OR_RETURN(
      built->cells_,
      Buffer<Cell>::Upload(heap, {scratch.cells_.data(), built->progress_.used_cells},
                           WithHeadroom(built->CellsNeeded(0))));
  return built;
}

// Running out of cells costs a step its draft, so there is room for the largest table to double,
// unless that would be a large part of the whole.
size_t Automaton::CellsNeeded(int32_t new_tokens) const {
  constexpr size_t kSpareCells = 64;
  const size_t doubling = std::min(2 * progress_.largest_table, progress_.used_cells / 4);
  return progress_.used_cells + std::max<size_t>(progress_.wanted_cells, doubling) +
         static_cast<size_t>(new_tokens) + kSpareCells;
}

absl::Status Automaton::Reserve(int32_t length) {
  const size_t cells = CellsNeeded(length - progress_.indexed);
  if (WithHeadroom(cells) > TableRef::kMaxCells) {
    return absl::ResourceExhaustedError("the automaton has outgrown its 4 GiB of addresses");
  }
  DRAFTD_RETURN_IF_ERROR(prefixes_.Reserve(static_cast<size_t>(length) + 1));
  return cells_.Reserve(cells);
}

absl::Status Automaton::PrepareRow(Row& row, Outcome& outcome) {
  DRAFTD_RETURN_IF_ERROR(Reserve(row.length));
  row.index = IndexKind::kAutomaton;
  row.automaton = view();
  outcome.automaton = progress_;
  return absl::OkStatus();
}

void Automaton::ApplyResult(const Row& /*row*/, const Outcome& outcome) {
  progress_ = outcome.automaton;
}

absl::StatusOr<std::unique_ptr<TextIndex>> Automaton::Clone() const {
  auto clone = std::make_unique<Automaton>(cells_.heap(), hash_seed_);
  DRAFTD_ASSIGN_OR_RETURN(clone->prefixes_, prefixes_.Clone());
  DRAFTD_ASSIGN_OR_RETURN(clone->cells_, cells_.Clone());
  clone->progress_ = progress_;
  return clone;
}

View Automaton::view() const {
  return {prefixes_.data(), cells_.data(), static_cast<uint32_t>(cells_.capacity()), hash_seed_};
}

}  // namespace draftd::automaton
