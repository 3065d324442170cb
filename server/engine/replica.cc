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
  replica.stored_ = static_cast<int32_t>(text.size());
  if (spec.policy == Policy::kAutomaton) {
    DRAFTD_ASSIGN_OR_RETURN(replica.index_,
                            automaton::Automaton::Build(spec.heap, spec.hash_seed, text));
  } else if (spec.policy == Policy::kBlend) {
    DRAFTD_ASSIGN_OR_RETURN(
        replica.index_, blend::HistoryIndex::Build(*spec.backend, spec.heap, replica.text_.data(),
                                                   replica.stored_));
  }
  return replica;
}

absl::StatusOr<Replica> Replica::Clone() const {
  Replica clone(spec_);
  DRAFTD_ASSIGN_OR_RETURN(clone.text_, text_.Clone());
  clone.stored_ = stored_;
  if (index_) {
    DRAFTD_ASSIGN_OR_RETURN(clone.index_, index_->Clone());
  }
  return clone;
}

void Replica::Truncate(int32_t text_length) {
  if (text_length >= stored_) return;
  stored_ = text_length;
  index_ = EmptyIndex(spec_);
}

absl::Status Replica::Bind(Row& row, Outcome& outcome) {
  DRAFTD_RETURN_IF_ERROR(text_.Reserve(row.context_length()));
  if (index_) {
    DRAFTD_RETURN_IF_ERROR(index_->Reserve(row.length));
    index_->Bind(row, outcome);
  }
  row.text = text_.data();
  row.stored = stored_;
  return absl::OkStatus();
}

void Replica::Absorb(const Row& row, const Outcome& outcome) {
  stored_ = row.length;
  if (index_) index_->Absorb(row, outcome);
}

}  // namespace draftd
