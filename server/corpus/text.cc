#include "server/corpus/text.h"

#include <algorithm>

#include "base/catching.h"

namespace draftd {

using blend::kLineTokens;
using blend::Line;

// A passage starts with a separator: in its line of context, or else in front of its tokens.
size_t Passage::lines() const {
  const size_t lead = continues ? 0 : context.empty() ? 1 : kLineTokens;
  return CeilDiv<size_t>(lead + tokens.size(), kLineTokens);
}

absl::Status CorpusText::Append(const Passage& passage) {
  DRAFTD_RETURN_IF_ERROR(Reserve(passage.lines()));
  const auto add_line = [&](std::span<const Token> tokens, size_t indent, blend::Tag tag) {
    Line& added = AddLine();
    std::ranges::fill(added.tokens, kSeparator);
    std::ranges::copy(tokens, added.tokens + indent);
    added.tag = tag;
  };
  const uint64_t end = end_ + passage.lines();
  const auto context =
      passage.context.last(std::min<size_t>(passage.context.size(), kLineTokens - 1));
  if (!context.empty() && !passage.continues) {
    add_line(context, kLineTokens - context.size(), blend::kContextTag);
  }
  std::span<const Token> rest = passage.tokens;
  for (size_t indent = context.empty() && !passage.continues ? 1 : 0; end_ < end; indent = 0) {
    const size_t count = std::min(rest.size(), kLineTokens - indent);
    add_line(rest.first(count), indent, passage.tag);
    rest = rest.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status CorpusText::Append(std::span<const Line> lines) {
  DRAFTD_RETURN_IF_ERROR(Reserve(lines.size()));
  for (const Line& next : lines) AddLine() = next;
  return absl::OkStatus();
}

absl::Status CorpusText::Append(const CorpusText& other) {
  // Sharing a short text would add blocks faster than lines, and make every copy of this slow.
  constexpr size_t kLongestCopied = 1024;
  if (other.size() <= kLongestCopied) {
    DRAFTD_RETURN_IF_ERROR(Reserve(other.size()));
    for (uint64_t number = other.begin_; number < other.end_; ++number) {
      AddLine() = other.line(number);
    }
    return absl::OkStatus();
  }
  return Catching([&] {
    std::vector<Block> shared;
    for (const Block& block : other.blocks_) {
      const uint64_t first = std::max(block.begin, other.begin_);
      shared.push_back({{block.lines, block.lines.get() + (first - block.begin)},
                        end_ + (first - other.begin_),
                        end_ + (block.end - other.begin_)});
    }
    blocks_.insert(blocks_.end(), shared.begin(), shared.end());
    end_ += other.size();
  });
}

void CorpusText::KeepNewest(size_t lines) {
  begin_ = end_ - std::min(size(), lines);
  const auto after_first = std::ranges::upper_bound(blocks_, begin_, {}, &Block::begin);
  blocks_.erase(blocks_.begin(), size() == 0 ? blocks_.end() : std::prev(after_first));
}

const Line& CorpusText::line(uint64_t number) const {
  const Block& block = *std::prev(std::ranges::upper_bound(blocks_, number, {}, &Block::begin));
  return block.lines[static_cast<ptrdiff_t>(number - block.begin)];
}

absl::Status CorpusText::Reserve(size_t lines) {
  // An eighth of the whole at a time, so that many small corpora waste little.
  const size_t block_lines = std::clamp<size_t>((size() + lines) / 8, 1, 4096);
  return Catching([&] {
    std::vector<Block> added;
    for (uint64_t room = blocks_.empty() ? end_ : blocks_.back().end; room < end_ + lines;
         room += block_lines) {
      added.push_back(
          {std::make_unique_for_overwrite<Line[]>(block_lines), room, room + block_lines});
    }
    blocks_.insert(blocks_.end(), added.begin(), added.end());
  });
}

}  // namespace draftd
