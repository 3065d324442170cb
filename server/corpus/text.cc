#include "server/corpus/text.h"

#include <algorithm>
#include <utility>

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
  const uint64_t start = end_;
  const size_t blocks = blocks_.size();
  const size_t loads = loads_.size();
  absl::Status status = AppendPart(other, other.begin_, other.end_);
  status.Update(Catching([&] {
    for (const auto& [begin, end, stamp] : other.loads_) {
      loads_.push_back({start + (begin - other.begin_), start + (end - other.begin_), stamp});
    }
  }));
  if (status.ok()) {
    loaded_lines_ += other.loaded_lines_;
  } else {
    end_ = start;
    blocks_.resize(blocks);
    loads_.resize(loads);
  }
  return status;
}

absl::Status CorpusText::MarkLoaded(size_t lines, const Stamp& stamp) {
  if (lines == 0) return absl::OkStatus();
  if (!loads_.empty() && loads_.back().end == end_ - lines && loads_.back().stamp == stamp) {
    loads_.back().end = end_;
  } else {
    DRAFTD_RETURN_IF_ERROR(Catching([&] { loads_.push_back({end_ - lines, end_, stamp}); }));
  }
  loaded_lines_ += lines;
  return absl::OkStatus();
}

void CorpusText::KeepNewest(size_t lines) {
  begin_ = end_ - std::min(size(), lines);
  const auto after_first = std::ranges::upper_bound(blocks_, begin_, {}, &Block::begin);
  blocks_.erase(blocks_.begin(), size() == 0 ? blocks_.end() : std::prev(after_first));
  for (LoadedLines& load : loads_) {
    if (load.begin >= begin_) break;
    loaded_lines_ -= std::min(load.end, begin_) - load.begin;
    load.begin = begin_;
  }
  loads_.erase(loads_.begin(), std::ranges::upper_bound(loads_, begin_, {}, &LoadedLines::end));
}

bool CorpusText::HasPublishedFirst(size_t lines) const {
  return loads_.empty() || loads_.front().begin - begin_ >= std::min(lines, published_lines());
}

absl::Status CorpusText::PutPublishedFirst(size_t lines) {
  if (HasPublishedFirst(lines)) return absl::OkStatus();
  CorpusText moved = Successor();
  uint64_t next = begin_;
  for (const LoadedLines& load : loads_) {
    DRAFTD_RETURN_IF_ERROR(moved.AppendPart(*this, std::exchange(next, load.end), load.begin));
  }
  DRAFTD_RETURN_IF_ERROR(moved.AppendPart(*this, next, end_));
  DRAFTD_RETURN_IF_ERROR(moved.AppendLoads(*this, INT64_MIN));
  *this = std::move(moved);
  return absl::OkStatus();
}

absl::Status CorpusText::KeepLoadsSince(int64_t time) {
  CorpusText kept = Successor();
  DRAFTD_RETURN_IF_ERROR(kept.AppendLoads(*this, time));
  *this = std::move(kept);
  return absl::OkStatus();
}

const Line& CorpusText::line(uint64_t number) const {
  const Block& block = BlockOf(number);
  return block.lines[static_cast<ptrdiff_t>(number - block.begin)];
}

CorpusText CorpusText::Successor() const {
  CorpusText next;
  next.begin_ = next.end_ = end_ + 1;
  return next;
}

// Only whole blocks are shared, so that no line which has left is kept alive by its neighbours.
absl::Status CorpusText::AppendPart(const CorpusText& other, uint64_t begin, uint64_t end) {
  // Sharing short blocks would add blocks faster than lines, and make every copy of this slow.
  constexpr size_t kShortestShared = 256;
  while (begin < end) {
    const Block& block = other.BlockOf(begin);
    const size_t count = std::min(end, block.end) - begin;
    const bool is_long = count >= kShortestShared;
    if (is_long && count == block.end - block.begin && room_end() == end_) {
      DRAFTD_RETURN_IF_ERROR(Catching([&] {
        blocks_.push_back({block.lines, end_, end_ + count});
      }));
      end_ += count;
    } else {
      // With no room to spare after it, the next block can be shared.
      DRAFTD_RETURN_IF_ERROR(Reserve(count, /*exactly=*/is_long));
      for (size_t i = 0; i < count; ++i) AddLine() = other.line(begin + i);
    }
    begin += count;
  }
  return absl::OkStatus();
}

absl::Status CorpusText::AppendLoads(const CorpusText& other, int64_t since) {
  for (const auto& [begin, end, stamp] : other.loads_) {
    if (stamp.time < since) continue;
    Line first = other.line(begin);
    // What is left of a passage must not run on from the text that is now before it.
    if (size() > 0) first.tokens[0] = kSeparator;
    DRAFTD_RETURN_IF_ERROR(Append({&first, 1}));
    DRAFTD_RETURN_IF_ERROR(AppendPart(other, begin + 1, end));
    DRAFTD_RETURN_IF_ERROR(MarkLoaded(end - begin, stamp));
  }
  return absl::OkStatus();
}

const CorpusText::Block& CorpusText::BlockOf(uint64_t number) const {
  return *std::prev(std::ranges::upper_bound(blocks_, number, {}, &Block::begin));
}

absl::Status CorpusText::Reserve(size_t lines, bool exactly) {
  // An eighth of the whole at a time, so that many small corpora waste little.
  const size_t block_lines =
      exactly ? end_ + lines - room_end() : std::clamp<size_t>((size() + lines) / 8, 1, 4096);
  return Catching([&] {
    std::vector<Block> added;
    for (uint64_t room = room_end(); room < end_ + lines; room += block_lines) {
      added.push_back(
          {std::make_unique_for_overwrite<Line[]>(block_lines), room, room + block_lines});
    }
    blocks_.insert(blocks_.end(), added.begin(), added.end());
  });
}

}  // namespace draftd
