#include "server/grammar/byte_table.h"

#include <array>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "server/grammar/parser.h"

namespace draftd::grammar {
namespace {

using State = ByteTable::State;

constexpr size_t kMaxStates = 32768;
// Of the search, in bytes of text. It bounds the stack.
constexpr int kMaxDepth = 2048;
// Of all signatures together, and of all masks. They bound the time.
constexpr size_t kMaxSignatureNumbers = 16 << 20;
constexpr int64_t kMaxMaskCost = 2 << 20;
constexpr size_t kMaxMaskBytes = 8 << 20;

// A depth-first search, since the parser can only go forward a byte and back.
class Search {
 public:
  Search(Parser& parser, bool with_masks)
      : parser_(parser), with_masks_(with_masks), mask_(parser.mask_words()) {
    rows.emplace_back();
    table.forced_bytes.emplace_back();
    table.masks.Add(mask_);
  }

  // Returns the state that the parser is in, with all that follows it; or kDead, to give up.
  State Visit(int depth) {
    const auto signature = parser_.Signature();
    if (!signature || (numbers_ += signature->size()) > kMaxSignatureNumbers) {
      return ByteTable::kDead;
    }
    const auto [found, added] = states_.try_emplace(*signature, rows.size());
    const State state = found->second;
    if (!added) return state;
    if (rows.size() == kMaxStates || depth == kMaxDepth) return ByteTable::kDead;
    ByteSet run_starts;
    const ByteSet allowed = parser_.NextBytes(&run_starts);
    rows.emplace_back();
    table.forced_bytes.push_back(parser_.ForcedByte());
    if (with_masks_ && !AddMask()) return ByteTable::kDead;
    State target = ByteTable::kDead;
    for (int byte = 0; byte < 256; ++byte) {
      if (run_starts[byte]) target = ByteTable::kDead;
      if (run_starts[byte] && allowed[byte] && parser_.AcceptByte(byte)) {
        target = Visit(depth + 1);
        if (target == ByteTable::kDead) return target;
        parser_.RollbackBytes(1);
      }
      rows[state][byte] = target;
    }
    return state;
  }

  std::vector<std::array<State, 256>> rows;
  ByteTable table;  // Its parts for each state.

 private:
  bool AddMask() {
    mask_cost_ += parser_.MaskCost();
    if (mask_cost_ > kMaxMaskCost) return false;
    parser_.FillMask(mask_);
    table.masks.Add(mask_);
    return table.masks.bytes() <= kMaxMaskBytes;
  }

  Parser& parser_;
  const bool with_masks_;
  std::vector<uint32_t> mask_;
  absl::flat_hash_map<std::vector<int32_t>, State> states_;
  size_t numbers_ = 0;
  int64_t mask_cost_ = 0;
};

}  // namespace

ByteTable ByteTable::Build(Parser& parser) {
  // Masks take most of the time, and are wasted on a grammar that turns out to have no table.
  if (Search(parser, /*with_masks=*/false).Visit(0) == kDead) return {};
  Search search(parser, /*with_masks=*/true);
  if (search.Visit(0) == kDead) return {};
  ByteTable table = std::move(search.table);
  std::map<std::vector<State>, size_t> columns;
  for (int byte = 0; byte < 256; ++byte) {
    std::vector<State> column;
    column.reserve(search.rows.size());
    for (const auto& row : search.rows) column.push_back(row[byte]);
    table.classes.push_back(columns.try_emplace(std::move(column), columns.size()).first->second);
  }
  table.class_count = columns.size();
  table.next.resize(search.rows.size() * table.class_count);
  for (const auto& [column, number] : columns) {
    for (size_t state = 0; state < column.size(); ++state) {
      table.next[state * table.class_count + number] = column[state];
    }
  }
  return table;
}

}  // namespace draftd::grammar
