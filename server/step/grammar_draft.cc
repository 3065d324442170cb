#include "server/step/grammar_draft.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/batch/row_ops.h"
#include "server/request/origins.h"

namespace draftd {
namespace {

// A model now and then splits forced text in another way.
constexpr float kForcedChance = 0.95F;
// A legal token that is this likely is kept, even where forced text would be split otherwise.
constexpr float kTrustedChance = 0.5F;
// Drafting again takes a trip through a batch, which a node that is hardly reached is not worth.
constexpr float kLeastPromise = 0.1F;

// The back end's model does not know the grammar. That a token fits forced text speaks for it.
float GivenForcedText(float chance) {
  constexpr float kOdds = 8;
  return kOdds * chance / (kOdds * chance + 1 - chance);
}

}  // namespace

struct GrammarDraft::Proposal {
  Proposal(const Work& work, size_t index, const Row& first)
      : row(work.rows[index]),
        outcome(work.outcomes[index]),
        tokens(work.drafts.data() + row.draft_begin),
        nodes(row.has_nodes() ? work.nodes.data() + row.draft_begin : nullptr),
        corpus_shift(first.blend.corpus.begin - row.blend.corpus.begin) {}

  int32_t Parent(int32_t i) const { return nodes ? nodes[i].parent : i - 1; }
  // The exact policies have no doubts.
  float Chance(int32_t i) const {
    if (!nodes) return 1;
    const uint32_t before = Parent(i) < 0 ? blend::kCertain : nodes[Parent(i)].probability;
    return static_cast<float>(nodes[i].probability) / static_cast<float>(std::max(before, 1U));
  }
  // As the row's first batch would have given it.
  uint32_t Origin(int32_t i) const {
    if (!nodes) return outcome.copied_from + i;
    return nodes[i].origin + ((nodes[i].origin & blend::kInCorpus) != 0 ? corpus_shift : 0);
  }

  const Row& row;
  const Outcome& outcome;
  const Token* tokens;
  const blend::Node* nodes;  // Null under an exact policy.
  uint32_t corpus_shift;
};

void GrammarDraft::Begin(grammar::Matcher& matcher, const Work& work, size_t row) {
  matcher_ = &matcher;
  start_ = matcher.length();
  row_ = work.rows[row];
  forbidden_ =
      std::span(work.payload)
          .subspan(row_.payload_begin + row_.context_length() - row_.stored, row_.forbidden_count);
  nodes_.assign(1, {});
  AddChildren({work, row, row_}, -1, 0);
}

void GrammarDraft::AddRedraft(const Work& work, size_t row) {
  AddChildren({work, row, row_}, -1, redraft_from_);
}

void GrammarDraft::AddChildren(const Proposal& proposal, int32_t index, int32_t node) {
  if (nodes_[node].depth == row_.max_draft || !matcher_->PushIsQuick()) return;
  const bool forced = matcher_->NextIsForced();
  const int32_t length = matcher_->length();
  bool forced_text_due = forced;
  // The likeliest child comes first.
  for (int32_t i = index + 1; i < proposal.outcome.draft_length; ++i) {
    if (proposal.Parent(i) != index) continue;
    const Token token = proposal.tokens[i];
    const float chance = proposal.Chance(i);
    if (chance < kTrustedChance && std::exchange(forced_text_due, false)) AddForcedText(node);
    if (matcher_->vocabulary().IsEnd(token)) continue;
    if (!matcher_->Push(token)) {
      nodes_[node].redraft = true;
      continue;
    }
    forced_text_due = false;
    const int32_t child =
        AddChild(node, token, forced ? GivenForcedText(chance) : chance, proposal.Origin(i));
    if (child >= 0) AddChildren(proposal, i, child);
    matcher_->Rewind(length);
    if (!row_.blend.tree) break;
  }
  if (forced_text_due) AddForcedText(node);
}

void GrammarDraft::AddForcedText(int32_t node) {
  const int32_t length = matcher_->length();
  const int32_t first = node;
  matcher_->ForcedTokens(forced_);
  for (const Token token : forced_) {
    if (nodes_[node].depth == row_.max_draft || !MayDraft(token) || !matcher_->Push(token)) break;
    const int32_t child = AddChild(node, token, kForcedChance, kFromGrammar);
    if (child < 0) break;
    nodes_[node].redrafted = true;
    node = child;
  }
  if (node != first) nodes_[node].redraft = true;
  matcher_->Rewind(length);
}

int32_t GrammarDraft::AddChild(int32_t parent, Token token, float chance, uint32_t origin) {
  for (int32_t i = parent + 1; i < std::ssize(nodes_); ++i) {
    if (nodes_[i].parent != parent) continue;
    if (nodes_[i].token == token) return i;
    if (!row_.blend.tree) return -1;
  }
  Node& above = nodes_[parent];
  chance = std::min(chance, 1 - above.taken);
  above.taken += chance;
  const Node child = {.token = token,
                      .parent = parent,
                      .depth = above.depth + 1,
                      .chance = chance,
                      .probability = above.probability * chance,
                      .origin = origin};
  nodes_.push_back(child);
  return static_cast<int32_t>(nodes_.size()) - 1;
}

bool GrammarDraft::MayDraft(Token token) const {
  return token <= row_.blend.max_token && !std::ranges::binary_search(forbidden_, token);
}

int32_t GrammarDraft::RoomBelow(int32_t node) const {
  const auto likelier = std::ranges::count_if(
      nodes_, [&](const Node& other) { return other.probability >= nodes_[node].probability; });
  return row_.max_draft - static_cast<int32_t>(likelier - 1);
}

bool GrammarDraft::PlanRedraft(DraftParams& params) {
  float best =
      std::max(kLeastPromise, static_cast<float>(row_.blend.min_probability) / blend::kCertain);
  redraft_from_ = -1;
  for (int32_t i = 0; i < std::ssize(nodes_); ++i) {
    const Node& node = nodes_[i];
    const float promise = node.probability * (1 - node.taken);
    const bool full = !row_.blend.tree && i + 1 < std::ssize(nodes_);
    if (!node.redraft || node.redrafted || full || promise <= best || RoomBelow(i) <= 0) continue;
    best = promise;
    redraft_from_ = i;
  }
  if (redraft_from_ < 0) return false;
  Node& from = nodes_[redraft_from_];
  from.redrafted = true;
  provisional_.assign(params.provisional.begin(), params.provisional.end());
  provisional_.resize(provisional_.size() + from.depth);
  auto place = provisional_.rbegin();
  for (int32_t i = redraft_from_; i > 0; i = nodes_[i].parent) *place++ = nodes_[i].token;
  matcher_->Rewind(start_);
  for (const Token token : std::span(provisional_).last(from.depth)) matcher_->Push(token);
  params.provisional = provisional_;
  params.max_draft = RoomBelow(redraft_from_);
  // With no mask the back end would only repeat itself, unless this text is new to it.
  if (!matcher_->MaskIsQuick()) return from.origin == kFromGrammar;
  mask_.resize(matcher_->vocabulary().mask_words());
  matcher_->FillMask(mask_);
  params.masks = {.words = mask_, .width = matcher_->vocabulary().mask_words()};
  return true;
}

void GrammarDraft::Write(Work& work, size_t row) {
  order_.resize(nodes_.size() - 1);
  std::iota(order_.begin(), order_.end(), 1);
  // A chain is in order already. Among equals a parent stays before its children.
  if (row_.blend.tree) {
    std::ranges::sort(order_, {}, [&](int32_t i) { return std::pair(-nodes_[i].probability, i); });
  }
  places_.assign(nodes_.size(), -1);
  Outcome& outcome = work.outcomes[row];
  const Token first_before = work.drafts[row_.draft_begin];
  int32_t length = 0;
  for (const int32_t i : order_) {
    const Node& node = nodes_[i];
    const uint32_t probability =
        std::min(static_cast<uint32_t>(node.probability * blend::kCertain), blend::kCertain - 1);
    if (length == row_.max_draft || probability < row_.blend.min_probability) break;
    work.drafts[row_.draft_begin + length] = node.token;
    work.nodes[row_.draft_begin + length] = {
        static_cast<int16_t>(places_[node.parent]),
        static_cast<uint16_t>(row_.has_nodes() ? probability : 0), node.origin};
    places_[i] = length++;
  }
  if (length == 0 || outcome.draft_length == 0 || work.drafts[row_.draft_begin] != first_before) {
    outcome.match_length = 0;
  }
  outcome.draft_length = length;
  outcome.source = length == 0
                       ? Source::kNone
                       : TextStarts(row_).PlaceOf(work.nodes[row_.draft_begin].origin).source;
}

}  // namespace draftd
