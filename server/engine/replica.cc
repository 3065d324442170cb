#include "server/engine/replica.h"

#include "kernels/automaton/automaton.h"
#include "kernels/blend/history_index.h"

namespace draftd {
namespace {

std::unique_ptr<TextIndex> EmptyIndex(const ReplicaSpec& spec) {
  if (spec.policy == Policy::kBlend) return std::make_unique<blend::HistoryIndex>(spec.heap);
  if (spec.policy != Policy::kAutomaton) return nullptr;
  return std::make_unique<automaton::Automaton>(spec.heap, spec.hash_seed);
}

}  // namespace

int32_t ReplicaSpec::batch_tokens() const { return policy == Policy::kAutomaton ? 64 : 1024; }

size_t ReplicaSpec::EstimateBytes(size_t text_length) const {
  const size_t index_bytes = policy == Policy::kAutomaton ? 44 : policy == Policy::kBlend ? 14 : 0;
  return WithHeadroom(text_length) * (sizeof(Token) + index_bytes);
}

Replica::Replica(const ReplicaSpec& spec)
    : spec_(spec), text_(spec.heap), index_(EmptyIndex(spec)) {}

absl::StatusOr<Replica> Replica::Build(const ReplicaSpec& spec, std::span<const Token> text) {
  Replica replica(spec);
  DRAFTD_ASSIGN_OR_RETURN(replica.text_,
                          Buffer<Token>::Upload(spec.heap, text, WithHeadroom(text.size())));
  const auto length = static_cast<int32_t>(text.size());
  if (spec.policy == Policy::kAutomaton) {
    DRAFTD_ASSIGN_OR_RETURN(replica.index_,
                            automaton::Automaton::Build(spec.heap, spec.hash_seed, text));
  } else if (spec.policy == Policy::kBlend) {
    DRAFTD_ASSIGN_OR_RETURN(
        replica.index_,
        blend::HistoryIndex::Build(*spec.backend, spec.heap, replica.text_.data(), length));
  }
  replica.NoteStored(length);
  return replica;
}

absl::StatusOr<Replica> Replica::Clone() const {
  Replica clone(spec_);
  DRAFTD_ASSIGN_OR_RETURN(clone.text_, text_.Clone());
  if (index_) {
    DRAFTD_ASSIGN_OR_RETURN(clone.index_, index_->Clone());
  }
  clone.NoteStored(stored_);
  return clone;
}

void Replica::Truncate(int32_t text_length) {
  if (text_length >= stored_) return;
  index_ = EmptyIndex(spec_);
  NoteStored(text_length);
}

void Replica::Absorb(const Row& row, const Outcome& outcome) {
  if (index_) index_->Absorb(row, outcome);
  NoteStored(row.length);
}

void Replica::NoteStored(int32_t stored) {
  stored_ = stored;
  synced_ = index_ ? index_->indexed() : stored;
  outgrown_ = index_ && index_->outgrown();
}

}  // namespace draftd
