#include "server/grammar/parser.h"

#include <compiled_grammar_impl.h>
#include <earley_parser.h>

namespace draftd::grammar {
namespace {

using xgrammar::EarleyParser;
using xgrammar::ParserState;

// GrammarMatcher::Impl is in no header. EarleyParser is its only base, and neither is virtual.
EarleyParser& Inside(const xgrammar::GrammarMatcher& matcher) {
  return *reinterpret_cast<EarleyParser*>(const_cast<xgrammar::GrammarMatcher&>(matcher).ImplPtr());
}

// The parser's chart, which has a row for each byte of the text.
struct Chart : EarleyParser {
  // The states that can take a byte.
  static const auto& Scanning(const EarleyParser& parser) {
    return parser.*&Chart::scanable_state_history_;
  }
  // The states that wait for a rule which began at that row, each with that rule.
  static const auto& Waiting(const EarleyParser& parser) {
    return parser.*&Chart::rule_id_to_completable_states_;
  }
  static const xgrammar::Grammar& Grammar(const EarleyParser& parser) {
    return parser.*&Chart::grammar_;
  }
  static auto Latest(const EarleyParser& parser) {
    return Scanning(parser)[Scanning(parser).size() - 1];
  }
};

// Writes each state with those that wait for it, and so on up to the root, without their rows.
class SignatureWriter {
 public:
  explicit SignatureWriter(const EarleyParser& parser) : parser_(parser) {}

  // Left recursion would never end, and runs into the limit.
  bool Write(const ParserState& state) {
    constexpr size_t kMaxNumbers = 2048;
    constexpr int32_t kEnd = -2;
    const auto& rule = Chart::Grammar(parser_)->GetRule(state.rule_id);
    if (numbers.size() > kMaxNumbers || rule.is_lazy || rule.max_tokens >= 0 ||
        rule.max_chars >= 0) {
      return false;
    }
    const bool root = state.rule_start_pos == ParserState::kNoPrevInputPos;
    numbers.insert(numbers.end(), {state.rule_id, state.element_id, state.repeat_count, root});
    if (!root) {
      for (const auto& [awaited, parent] : Chart::Waiting(parser_)[state.rule_start_pos]) {
        if (awaited == state.rule_id && !Write(parent)) return false;
      }
    }
    numbers.push_back(kEnd);
    return true;
  }

  std::vector<int32_t> numbers;

 private:
  const EarleyParser& parser_;
};

}  // namespace

bool Parser::AcceptByte(uint8_t byte) { return Inside(matcher_).Advance(byte); }

void Parser::RollbackBytes(int32_t count) {
  if (count > 0) Inside(matcher_).PopLastStates(count);
}

std::optional<uint8_t> Parser::ForcedByte() const {
  if (NamesTokens() || matcher_.IsCompleted()) return std::nullopt;
  const ByteSet bytes = NextBytes();
  if (bytes.count() != 1) return std::nullopt;
  uint8_t byte = 0;
  while (!bytes[byte]) ++byte;
  return byte;
}

ByteSet Parser::NextBytes(ByteSet* run_starts) const {
  const EarleyParser& parser = Inside(matcher_);
  ByteSet bytes;
  for (const ParserState& state : Chart::Latest(parser)) {
    const auto& machine = Chart::Grammar(parser)->per_rule_fsms[state.rule_id]->GetFsm().GetFsm();
    for (const auto& edge : machine.GetEdges(state.element_id)) {
      if (!edge.IsCharRange() || edge.min > edge.max || edge.max > 255) continue;
      bytes |= ~ByteSet() >> (255 - (edge.max - edge.min)) << edge.min;
      if (run_starts == nullptr) continue;
      run_starts->set(edge.min);
      if (edge.max < 255) run_starts->set(edge.max + 1);
    }
  }
  return bytes;
}

bool Parser::NamesTokens() const { return Chart::Grammar(Inside(matcher_))->has_token_edges; }

int32_t Parser::mask_words() const {
  return xgrammar::GetBitmaskSize(grammar_->tokenizer_info.GetVocabSize());
}

void Parser::FillMask(std::span<uint32_t> mask) {
  int64_t words = std::ssize(mask);
  DLTensor tensor = {.data = mask.data(),
                     .device = {kDLCPU, 0},
                     .ndim = 1,
                     .dtype = xgrammar::GetBitmaskDLType(),
                     .shape = &words};
  matcher_.FillNextTokenBitmask(&tensor);
}

int32_t Parser::width() const {
  const EarleyParser& parser = Inside(matcher_);
  const auto& waiting = Chart::Waiting(parser);
  return Chart::Latest(parser).size() + waiting[waiting.size() - 1].size();
}

int64_t Parser::MaskCost() {
  int64_t cost = 0;
  for (const ParserState& state : Chart::Latest(Inside(matcher_))) {
    cost += std::ssize(grammar_->GetAdaptiveTokenMask(state).uncertain_indices);
  }
  return cost;
}

size_t Parser::bytes() const {
  const EarleyParser& parser = Inside(matcher_);
  // Vectors have up to as much again in reserve.
  const size_t chart =
      2 * (MemorySize(Chart::Scanning(parser)) + MemorySize(Chart::Waiting(parser)));
  constexpr size_t kOwnBytes = 8 << 10;
  constexpr size_t kRuleBytes = 32;
  return kOwnBytes + chart + kRuleBytes * Chart::Grammar(parser)->NumRules() +
         mask_words() * sizeof(uint32_t);
}

std::optional<std::vector<int32_t>> Parser::Signature() const {
  const EarleyParser& parser = Inside(matcher_);
  if (NamesTokens()) return std::nullopt;
  SignatureWriter writer(parser);
  writer.numbers.push_back(matcher_.IsCompleted() ? 1 : 0);
  for (const ParserState& state : Chart::Latest(parser)) {
    if (!writer.Write(state)) return std::nullopt;
  }
  return std::move(writer.numbers);
}

}  // namespace draftd::grammar
