#include "server/engine/corpus/log.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace draftd {

using blend::kLineTokens;
using blend::Line;

// Every passage starts with a separator: in its line of context, or else in front of its tokens.
size_t Passage::lines() const {
  return CeilDiv<size_t>(tokens.size() + (context.empty() ? 1 : kLineTokens), kLineTokens);
}

uint64_t CorpusLog::room_end() const {
  if (blocks_.empty()) return end_;
  const Block& last = blocks_.back();
  return last.begin + (last.storage->data() + last.storage->capacity() - last.lines);
}

absl::Status CorpusLog::Append(const Passage& passage) {
  const uint64_t end = end_ + passage.lines();
  // An eighth of the whole at a time, so that many small corpora waste little.
  const size_t block_lines = std::clamp<size_t>((size() + passage.lines()) / 8, 1, 4096);
  std::vector<Block> added;
  for (uint64_t room = room_end(); room < end; room += block_lines) {
    auto storage = std::make_shared<Buffer<Line>>(heap_);
    DRAFTD_RETURN_IF_ERROR(storage->ReserveExactly(block_lines));
    added.push_back({storage, storage->data(), room});
  }
  blocks_.insert(blocks_.end(), added.begin(), added.end());

  const auto add_line = [&](std::span<const Token> tokens, size_t indent, blend::Tag tag) {
    auto& added_line = const_cast<Line&>(line(end_++));
    std::ranges::fill(added_line.tokens, kSeparator);
    std::ranges::copy(tokens, added_line.tokens + indent);
    added_line.tag = tag;
  };
  const auto context =
      passage.context.last(std::min<size_t>(passage.context.size(), kLineTokens - 1));
  if (!context.empty()) add_line(context, kLineTokens - context.size(), blend::kContextTag);
  std::span<const Token> rest = passage.tokens;
  for (size_t indent = context.empty() ? 1 : 0; end_ < end; indent = 0) {
    const size_t count = std::min(rest.size(), kLineTokens - indent);
    add_line(rest.first(count), indent, passage.tag);
    rest = rest.subspan(count);
  }
  return absl::OkStatus();
}

void CorpusLog::Splice(CorpusLog other) {
  for (Block& block : other.blocks_) {
    const uint64_t begin = std::max(block.begin, other.begin_);
    blocks_.push_back({std::move(block.storage), block.lines + (begin - block.begin),
                       end_ + (begin - other.begin_)});
  }
  end_ += other.size();
}

void CorpusLog::KeepNewest(size_t lines) {
  begin_ = end_ - std::min(size(), lines);
  if (size() == 0) blocks_.clear();
  while (blocks_.size() > 1 && blocks_[1].begin <= begin_) blocks_.pop_front();
}

absl::Status CorpusLog::ForEachPassage(
    const std::function<absl::Status(const Passage&)>& visit) const {
  constexpr size_t kLongest = 1 << 18;
  std::vector<Token> context;
  std::vector<Token> tokens;
  const auto flush = [&] {
    return tokens.empty() ? absl::OkStatus() : visit({context, std::exchange(tokens, {})});
  };
  for (uint64_t number = begin_; number < end_; ++number) {
    const Line& next = line(number);
    if (next.tokens[0] == kSeparator) {
      DRAFTD_RETURN_IF_ERROR(flush());
      context.clear();
    } else if (tokens.size() >= kLongest) {
      std::vector<Token> lead(tokens.end() - (kLineTokens - 1), tokens.end());
      DRAFTD_RETURN_IF_ERROR(flush());
      context = std::move(lead);
    }
    std::ranges::remove_copy(next.tokens,
                             std::back_inserter(next.tag == blend::kContextTag ? context : tokens),
                             kSeparator);
    // A passage whose start has gone gives up a token for the separator that it will get.
    if (number == begin_ && next.tokens[0] != kSeparator) tokens.erase(tokens.begin());
  }
  return flush();
}

const Line& CorpusLog::line(uint64_t number) const {
  const Block& block = *std::prev(std::ranges::upper_bound(blocks_, number, {}, &Block::begin));
  return block.lines[number - block.begin];
}

size_t CorpusLog::bytes() const {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.storage->bytes();
  return total;
}

}  // namespace draftd
