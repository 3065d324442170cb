#include "kernels/blend/count_table.h"

#include <algorithm>
#include <cmath>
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
size_t LargestGroup(size_t tokens) { return std::max<size_t>(tokens / 8, 1 << 16); }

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

// Takes the places that follow one token at a time. It groups them by ever longer contexts, and
// then reads each context's followers off its run of places.
class Counter {
 public:
  Counter(std::span<const Token> text, Token limit, std::span<CountSet> sets)
      : text_(text), none_(limit), sets_(sets), tally_(limit + 1), last_run_(limit) {}

  // The places all follow the same token. They are left in another order.
  void Count(std::span<uint32_t> places) {
    places_ = places;
    spare_.resize(std::max(spare_.size(), places.size()));
    shared_.assign(places.size(), 0);
    Group(0, places.size(), 1);
    for (size_t i = 0; i < places.size(); ++i) spare_[i] = text_[places[i]];
    for (int order = 0; order < kCountOrders; ++order) {
      for (size_t begin = 0, end = 0; begin < places.size(); begin = end) {
        for (++end; end < places.size() && shared_[end] >= ContextLength(order);) ++end;
        if (end - begin >= kLeastTotal) CountRun(begin, end, order);
      }
    }
  }

 private:
  // none_ stands for anything that ends a context.
  Token Before(uint32_t place, uint32_t distance) const {
    const Token token = place < distance ? kSeparator : WithoutMark(text_[place - distance]);
    return IsCounted(token) ? token : none_;
  }

  // A counting sort of places that have `length` tokens of context in common, by the token before
  // those, and so on for each part.
  void Group(size_t begin, size_t end, int length) {
    std::fill(shared_.data() + begin + 1, shared_.data() + end, length);
    if (length == kLongestContext) return;
    for (size_t i = begin; i < end; ++i) tally_.Add(Before(places_[i], length + 1));
    auto next = static_cast<uint32_t>(begin);
    std::vector<std::pair<uint32_t, uint32_t>>& parts = parts_[length];
    parts.clear();
    for (const Token token : tally_.tokens()) {
      const uint32_t count = std::exchange(tally_[token], next);
      if (count > 1 && token != none_) parts.emplace_back(next, next + count);
      next += count;
    }
    if (tally_.tokens().size() > 1) {
      for (size_t i = begin; i < end; ++i) {
        spare_[tally_[Before(places_[i], length + 1)]++] = places_[i];
      }
      std::copy(spare_.data() + begin, spare_.data() + end, places_.data() + begin);
    }
    tally_.Clear();
    for (const auto& [first, last] : parts) Group(first, last, length + 1);
  }

  void CountRun(size_t begin, size_t end, int order) {
    const int next_length = ContextLength(order + 1);  // No places share more than the longest.
    uint32_t total = 0;
    for (size_t i = begin; i < end; ++i) {
      if (i == begin || shared_[i] < next_length) ++run_;
      const auto follower = static_cast<Token>(spare_[i]);
      if (std::exchange(last_run_[follower], run_) == run_) continue;
      tally_.Add(follower);
      ++total;
    }
    if (total >= kLeastTotal) Store(MakeRecord(total), places_[begin], order);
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

  void Store(CountRecord record, uint32_t place, int order) {
    Token context[kLongestContext];
    for (int i = 1; i <= ContextLength(order); ++i) context[kLongestContext - i] = Before(place, i);
    const CountKey key(std::end(context), order);
    record.check = key.check();
    for (CountRecord& held : sets_[key.Set(sets_.size())].records) {
      if (record.evidence > held.evidence) std::swap(record, held);
    }
  }

  const std::span<const Token> text_;
  const Token none_;
  const std::span<CountSet> sets_;
  TokenTally tally_;

  std::span<uint32_t> places_;
  // The tokens of context that each place has in common with the one before it.
  std::vector<uint8_t> shared_;
  // Room for the sort, and afterwards each place's follower.
  std::vector<uint32_t> spare_;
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
  std::vector<uint32_t> places(total);
  for_each_place([&](Token previous, uint32_t place) { places[ends[previous]++] = place; });

  std::vector<CountSet> sets(set_count);
  Counter counter(text, limit, sets);
  uint32_t begin = 0;
  for (const uint32_t end : ends) {
    if (stop.stop_requested()) return absl::CancelledError("counting was stopped");
    const size_t size = std::min<size_t>(end - begin, LargestGroup(text.size()));
    if (size >= kLeastTotal) counter.Count(std::span(places).subspan(end - size, size));
    begin = end;
  }
  return sets;
}

// One set more, so that the sets can be aligned to cache lines.
size_t CountTable::BytesFor(size_t tokens) {
  return (CeilDiv(tokens, kTokensPerSet) + 1) * sizeof(CountSet);
}

size_t CountTable::ScratchBytesFor(size_t tokens) {
  constexpr size_t kPerPlace = sizeof(Token) + sizeof(uint32_t);
  constexpr size_t kPerPlaceOfGroup = 16;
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
