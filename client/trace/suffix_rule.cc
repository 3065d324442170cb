#include "client/trace/suffix_rule.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

namespace draftd::trace {
namespace {

constexpr size_t kLongestMatch = 24;
constexpr std::array<size_t, 2> kKeyLengths = {4, 2};
constexpr int32_t kEnd = -1;

// How many of their last tokens the two have in common.
size_t MatchLength(std::span<const int32_t> one, std::span<const int32_t> other) {
  one = one.last(std::min(one.size(), kLongestMatch));
  return std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
}

}  // namespace

SuffixRule::SuffixRule(size_t max_draft, size_t pool_tokens)
    : max_draft_(max_draft),
      pool_(pool_tokens, kEnd),
      buckets_(2 * std::bit_ceil(std::max<size_t>(16, pool_tokens / 4))) {}

Tokens SuffixRule::Draft(std::span<const int32_t> history) const {
  size_t longest = 0;
  std::span<const int32_t> followed;
  for (size_t end = history.size() - 1; end > 0 && longest < kLongestMatch; --end) {
    if (history[end - 1] != history.back()) continue;
    if (const size_t match = MatchLength(history, history.first(end)); match > longest) {
      longest = match;
      followed = history.subspan(end, std::min(max_draft_, history.size() - end));
    }
  }
  Chain pooled = FromPool(history);
  Tokens draft =
      pooled.match > longest ? std::move(pooled.tokens) : Tokens(followed.begin(), followed.end());
  draft.resize(max_draft_, history.back());
  return draft;
}

void SuffixRule::Finish(std::span<const int32_t> history, size_t prompt_length) {
  // The prompt's last tokens come along, as the keys of the response's first ones.
  const size_t context = std::min(prompt_length, kKeyLengths.front() - 1);
  const auto text =
      history.last(std::min(history.size() - prompt_length + context, pool_.size() - 1));
  const size_t start = pool_end_ + text.size() < pool_.size() ? pool_end_ : 0;
  *std::ranges::copy(text, &pool_[start]).out = kEnd;
  pool_end_ = start + text.size() + 1;
  for (const size_t length : kKeyLengths) {
    for (size_t next = length; next < text.size(); ++next) {
      Bucket& bucket = buckets_[BucketOf(text.subspan(next - length, length))];
      bucket[responses_ % bucket.size()] = {responses_, start + next};
    }
  }
  ++responses_;
}

size_t SuffixRule::BucketOf(std::span<const int32_t> key) const {
  uint64_t hash = 0;
  for (size_t i = key.size(); i > 0; --i) hash = (hash ^ key[i - 1]) * 0x9E3779B97F4A7C15;
  const size_t half = buckets_.size() / 2;
  return (key.size() == kKeyLengths.front() ? 0 : half) + (hash ^ (hash >> 29)) % half;
}

// An entry may belong to another key, or point at text that has been overwritten since.
std::vector<SuffixRule::Candidate> SuffixRule::Candidates(std::span<const int32_t> history) const {
  std::vector<Candidate> found;
  for (const size_t length : kKeyLengths) {
    if (history.size() < length) continue;
    for (const Entry& entry : buckets_[BucketOf(history.last(length))]) {
      if (entry.response < 0 || pool_[entry.position] == kEnd) continue;
      const size_t match = MatchLength(history, std::span(pool_).first(entry.position));
      const auto is_here = [&](const Candidate& c) { return c.entry.position == entry.position; };
      if (match >= length && std::ranges::none_of(found, is_here)) found.push_back({entry, match});
    }
  }
  return found;
}

// The candidates that match at least so far choose each token by majority, and the newest breaks a
// tie. Those that are outvoted have no say in later tokens.
SuffixRule::Chain SuffixRule::Vote(std::vector<Candidate> voters, size_t match) const {
  std::erase_if(voters, [&](const Candidate& voter) { return voter.match < match; });
  Chain chain{.match = match, .voters = voters.size()};
  const auto choice = [&](const Candidate& voter) {
    return pool_[voter.entry.position + chain.tokens.size()];
  };
  while (chain.tokens.size() < max_draft_) {
    std::erase_if(voters, [&](const Candidate& voter) { return choice(voter) == kEnd; });
    if (voters.empty()) break;
    const int32_t token = choice(std::ranges::max(voters, {}, [&](const Candidate& voter) {
      return std::tuple(std::ranges::count(voters, choice(voter), choice), voter.entry.response,
                        voter.entry.position);
    }));
    std::erase_if(voters, [&](const Candidate& voter) { return choice(voter) != token; });
    chain.votes += voters.size();
    chain.tokens.push_back(token);
  }
  return chain;
}

// Each length of match has a vote of its own. The chain with the most votes per voter wins, and
// the longer match breaks a tie.
SuffixRule::Chain SuffixRule::FromPool(std::span<const int32_t> history) const {
  const std::vector<Candidate> candidates = Candidates(history);
  Chain best;
  for (size_t match = kLongestMatch; match > 0; --match) {
    if (std::ranges::count(candidates, match, &Candidate::match) == 0) continue;
    Chain chain = Vote(candidates, match);
    if (chain.votes * best.voters > best.votes * chain.voters) best = std::move(chain);
  }
  return best;
}

}  // namespace draftd::trace
