#include "kernels/blend/count_table.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/blend/counts.h"

namespace draftd::blend {
namespace {

constexpr int kLongestContext = ContextLength(kCountOrders - 1);
constexpr size_t kTokensPerSet = 16;
// A context with a lower total gets no record. The index's buckets hold all its places.
constexpr uint32_t kLeastTotal = 2;

// The most places after one token that are counted, the newest of them. It bounds the scratch.
size_t LargestGroup(size_t tokens) { return std::max<size_t>(tokens / 16, 1 << 16); }

Token WithoutMark(Token token) { return token < kSeparator ? AsContext(token) : token; }
bool IsCounted(Token token) { return token >= 0 && token < Follower::kTokenLimit; }

// How often each token has been added since the last Clear, which is quick.
class TokenTally {
 public:
  explicit TokenTally(Token limit) : counts_(limit) {}

  void Add(Token token) {
    if (counts_[token]++ == 0) tokens_.push_back(token);
  }
  void Clear() {
    for (const Token token : tokens_) counts_[token] = 0;
    tokens_.clear();
  }

  uint32_t& operator[](Token token) { return counts_[token]; }
  // Those that have been added, in order of their first time.
  std::span<Token> tokens() { return tokens_; }

 private:
  std::vector<uint32_t> counts_;
  std::vector<Token> tokens_;
};

// Stores each record a little later, when its set has been fetched.
class SetWriter {
 public:
  explicit SetWriter(std::span<CountSet> sets) : sets_(sets) {}

  void Add(const CountKey& key, CountRecord record) {
    record.check = key.check();
    CountSet* const set = &sets_[key.Set(sets_.size())];
    Prefetch(set);
    pending_.emplace_back(set, record);
    if (pending_.size() == 64) Flush();
  }

  void Flush() {
    for (auto& [set, record] : pending_) {
      for (CountRecord& held : set->records) {
        if (record.evidence > held.evidence) std::swap(record, held);
      }
    }
    pending_.clear();
  }

 private:
  const std::span<CountSet> sets_;
  std::vector<std::pair<CountSet*, CountRecord>> pending_;
};

// A copy of the text around a place, so that the sort need not go back to it.
struct Window {
  Token follower;
  Token earlier[kLongestContext - 1];  // Those before the context's last token, the nearest first.
};

// Takes the places that follow one token at a time. It groups them by ever longer contexts, and
// then reads each context's followers off its run of places.
class Counter {
 public:
  Counter(std::span<const Token> text, Token limit, SetWriter& writer)
      : text_(text), none_(limit), writer_(writer), tally_(limit + 1), last_run_(limit) {}

  // The places all follow `last`.
  void Count(Token last, std::span<const uint32_t> places) {
    last_ = last;
    CopyWindows(places);
    shared_.assign(places.size(), 0);
    Group(0, places.size(), 1);
    for (int order = 0; order < kCountOrders; ++order) {
      for (size_t begin = 0, end = 0; begin < places.size(); begin = end) {
        for (++end; end < places.size() && shared_[end] >= ContextLength(order);) ++end;
        if (end - begin >= kLeastTotal) CountRun(begin, end, order);
      }
    }
  }

 private:
  void CopyWindows(std::span<const uint32_t> places) {
    if (places.size() > windows_.size()) {
      // Growing them would copy, and take headroom that nobody has paid for.
      spare_ = std::vector<Window>();
      windows_ = std::vector<Window>(places.size());
      spare_ = std::vector<Window>(places.size());
    }
    constexpr size_t kAhead = 12;
    for (size_t i = 0; i < places.size(); ++i) {
      const uint32_t ahead = places[std::min(i + kAhead, places.size() - 1)];
      Prefetch(&text_[ahead]);
      Prefetch(&text_[ahead - std::min<uint32_t>(ahead, kLongestContext)]);
      const uint32_t place = places[i];
      windows_[i].follower = text_[place];
      for (uint32_t back = 2; back <= kLongestContext; ++back) {
        const Token token = place < back ? kSeparator : WithoutMark(text_[place - back]);
        windows_[i].earlier[back - 2] = IsCounted(token) ? token : none_;
      }
    }
  }

  // A counting sort of windows that have `length` tokens of context in common, by the token before
  // those, and so on for each part.
  void Group(size_t begin, size_t end, int length) {
    std::fill(shared_.data() + begin + 1, shared_.data() + end, length);
    if (length == kLongestContext) return;
    const std::span<Window> windows = std::span(windows_).subspan(begin, end - begin);
    for (const Window& window : windows) tally_.Add(window.earlier[length - 1]);
    uint32_t next = 0;
    std::vector<std::pair<uint32_t, uint32_t>>& parts = parts_[length];
    parts.clear();
    for (const Token token : tally_.tokens()) {
      const uint32_t count = std::exchange(tally_[token], next);
      if (count > 1 && token != none_) parts.emplace_back(begin + next, begin + next + count);
      next += count;
    }
    if (tally_.tokens().size() > 1 && tally_.tokens().size() < windows.size()) {
      for (const Window& window : windows) spare_[tally_[window.earlier[length - 1]]++] = window;
      std::copy_n(spare_.begin(), windows.size(), windows.begin());
    }
    tally_.Clear();
    for (const auto& [first, last] : parts) Group(first, last, length + 1);
  }

  void CountRun(size_t begin, size_t end, int order) {
    const int next_length = ContextLength(order + 1);  // No places share more than the longest.
    uint32_t total = 0;
    for (size_t i = begin; i < end; ++i) {
      if (i == begin || shared_[i] < next_length) ++run_;
      const Token follower = windows_[i].follower;
      if (std::exchange(last_run_[follower], run_) == run_) continue;
      tally_.Add(follower);
      ++total;
    }
    if (total >= kLeastTotal) {
      Token context[kLongestContext];
      *std::ranges::reverse_copy(windows_[begin].earlier, context).out = last_;
      writer_.Add({std::end(context), order}, MakeRecord(total));
    }
    tally_.Clear();
  }

  // Three quarters are taken off each count, for the shorter contexts to share out.
  CountRecord MakeRecord(uint32_t total) {
    const std::span<Token> tokens = tally_.tokens();
    const std::span<Token> best = tokens.first(std::min<size_t>(tokens.size(), kFollowers));
    std::ranges::partial_sort(tokens, tokens.begin() + std::ssize(best), std::greater(),
                              [this](Token token) { return std::pair(tally_[token], -token); });
    const auto fraction = [total](uint64_t count, uint64_t distinct, int bits) {
      return static_cast<uint32_t>(((4 * count - 3 * distinct) << bits) / (uint64_t{4} * total));
    };
    // Eight steps for each doubling, and a straight line between doublings.
    const int zeros = CountLeadingZeros(total);
    CountRecord record = {
        .evidence = static_cast<uint8_t>(8 * (31 - zeros) + (total << zeros >> 28 & 7)),
        .confidence = static_cast<uint8_t>(fraction(total, tokens.size(), 8))};
    for (size_t i = 0; i < best.size(); ++i) {
      record.followers[i] = {static_cast<uint32_t>(best[i]) << Follower::kShareBits |
                             fraction(tally_[best[i]], 1, Follower::kShareBits)};
    }
    return record;
  }

  const std::span<const Token> text_;
  const Token none_;  // It stands for anything that ends a context.
  SetWriter& writer_;
  TokenTally tally_;

  Token last_ = 0;
  std::vector<Window> windows_;
  std::vector<Window> spare_;
  // The tokens of context that each window has in common with the one before it.
  std::vector<uint8_t> shared_;
  std::vector<std::pair<uint32_t, uint32_t>> parts_[kLongestContext];

  // The runs of the next length are numbered, and each follower has the last that it was seen in.
  uint64_t run_ = 0;
  std::vector<uint64_t> last_run_;
};

}  // namespace

absl::StatusOr<std::vector<CountSet>> CountFollowers(std::span<const Token> text, size_t set_count,
                                                     const std::stop_token& stop) {
  const auto for_each_place = [text](auto handle) {
    for (uint32_t place = 1; place < text.size(); ++place) {
      const Token previous = WithoutMark(text[place - 1]);
      if (IsCounted(text[place]) && IsCounted(previous)) handle(previous, place);
    }
  };
  Token limit = 0;
  for (const Token token : text) {
    if (IsCounted(WithoutMark(token))) limit = std::max(limit, WithoutMark(token) + 1);
  }
  // First each token's count, then where its places begin, and at last where they end.
  std::vector<uint32_t> ends(limit);
  for_each_place([&](Token previous, uint32_t /*place*/) { ++ends[previous]; });
  uint32_t total = 0;
  for (uint32_t& end : ends) total += std::exchange(end, total);
  DRAFTD_ASSIGN_OR_RETURN(const auto room, Buffer<uint32_t>::Upload(ScratchHeap(), {}, total));
  const std::span<uint32_t> places(room.data(), total);
  for_each_place([&](Token previous, uint32_t place) { places[ends[previous]++] = place; });

  std::vector<CountSet> sets(set_count);
  SetWriter writer(sets);
  Counter counter(text, limit, writer);
  for (Token token = 0; token < limit; ++token) {
    const uint32_t begin = token == 0 ? 0 : ends[token - 1];
    const uint32_t end = ends[token];
    if (stop.stop_requested()) return absl::CancelledError("counting was stopped");
    const size_t size = std::min<size_t>(end - begin, LargestGroup(text.size()));
    if (size >= kLeastTotal) counter.Count(token, places.subspan(end - size, size));
  }
  writer.Flush();
  return sets;
}

// One set more, so that the sets can be aligned to cache lines.
size_t CountTable::BytesFor(size_t tokens) {
  return (CeilDiv(tokens, kTokensPerSet) + 1) * sizeof(CountSet);
}

size_t CountTable::ScratchBytesFor(size_t tokens) {
  constexpr size_t kPerPlace = sizeof(Token) + sizeof(uint32_t);
  constexpr size_t kPerPlaceOfGroup = 2 * sizeof(Window) + 8;
  constexpr size_t kPerTokenId = 16;
  return tokens * kPerPlace + LargestGroup(tokens) * kPerPlaceOfGroup +
         Follower::kTokenLimit * kPerTokenId + BytesFor(tokens);
}

absl::StatusOr<std::shared_ptr<CountTable>> CountTable::Build(Heap heap,
                                                              std::span<const Token> text,
                                                              const std::stop_token& stop) {
  DRAFTD_ASSIGN_OR_RETURN(const std::vector<CountSet> sets,
                          CountFollowers(text, CeilDiv(text.size(), kTokensPerSet), stop));
  DRAFTD_ASSIGN_OR_RETURN(auto bytes, Buffer<std::byte>::Upload(heap, {}, BytesFor(text.size())));
  const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(CountSet);
  DRAFTD_RETURN_IF_ERROR(bytes.Write(lead, std::as_bytes(std::span(sets))));
  std::shared_ptr<CountTable> table(new CountTable(std::move(bytes)));
  table->view_ = {reinterpret_cast<const CountSet*>(table->bytes_.data() + lead),
                  static_cast<uint32_t>(sets.size())};
  return table;
}

}  // namespace draftd::blend
