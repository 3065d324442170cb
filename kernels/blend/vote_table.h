// Counting a query's ballots with many threads, and ranking their tokens.
#pragma once

#include <cstdint>

#include "kernels/blend/ballots.h"
#include "kernels/blend/inputs.h"

namespace draftd::blend {

// A hash table with a slot for each distinct token. Which slot a token gets depends on the order
// of the ballots, and nothing else does.
class VoteTable {
 public:
  // All of a warp's lanes call it.
  template <typename Lanes>
  DRAFTD_HD void Clear() {
    ZeroTogether<Lanes>(*this);
  }

  // Any threads may vote at once.
  DRAFTD_HD void Add(Ballot ballot) {
    const uint32_t key = static_cast<uint32_t>(ballot.token) + 1;
    uint32_t slot = (key * 0x9e3779b1U >> 16) * kSlots >> 16;
    for (uint32_t held; (held = AtomicClaim(keys_[slot], key)) != 0 && held != key;) {
      slot = slot + 1 == kSlots ? 0 : slot + 1;
    }
    AtomicAdd(votes_[slot], ballot.weight & ~Ballot::kVoterMask);
    AtomicMax(first_voters_[slot], ballot.weight & Ballot::kVoterMask);
  }

  // Writes the kRanked heaviest tokens, or kNothing for want of them, and returns how many tokens
  // there are. All of a warp's lanes call it, and it uses the table up.
  //
  // Comparing all pairs would be most of a query's work. So each lane takes a column of slots, and
  // a token that is lighter than the heaviest of kRanked columns is out.
  template <typename Lanes>
  DRAFTD_HD uint32_t Rank(Ballot* ranked) {
    const int column = Lanes::index();
    uint32_t weights[kRows];
    uint32_t heaviest = 0;
    uint32_t tokens = 0;
    DRAFTD_UNROLL
    for (int row = 0; row < kRows; ++row) {
      weights[row] = votes_[row * kWarpSize + column] | first_voters_[row * kWarpSize + column];
      heaviest = Max(heaviest, weights[row]);
      tokens += Min(weights[row], 1U);
    }
    heaviest_[column] = heaviest;
    if (column < kRanked) ranked[column] = {kNothing, 0};
    tokens = Lanes::Sum(tokens);
    Lanes::Sync();
    const bool last_in = CountGreater<kWarpSize>(heaviest_, heaviest) == kRanked - 1;
    const uint32_t count =
        ListContenders<Lanes>(weights, Max(Lanes::Greatest(last_in ? heaviest : 0), 1U));

    DRAFTD_NO_UNROLL
    for (uint32_t i = column; i < count; i += kWarpSize) {
      const uint32_t weight = votes_[i];
      const auto token = static_cast<Token>(keys_[first_voters_[i]] - 1);
      uint32_t rank = 0;
      DRAFTD_NO_UNROLL
      for (uint32_t j = 0; j < count; j += kAtOnce)
        rank += CountGreater<kAtOnce>(votes_ + j, weight);
      if (rank < kRanked) ranked[rank] = {token, weight};
    }
    Lanes::Sync();
    return tokens;
  }

 private:
  static constexpr int kRows = 10;
  static constexpr int kSlots = kRows * kWarpSize;
  static constexpr int kAtOnce = 24;  // Most queries have fewer contenders.
  static_assert(kSlots > kVoters && kSlots >= kRanked * kRows + kAtOnce);

  // Writes their weights over the votes, with zeros after them, and their slots over the voters.
  template <typename Lanes>
  DRAFTD_HD uint32_t ListContenders(const uint32_t* weights, uint32_t least) {
    uint32_t own = 0;
    DRAFTD_UNROLL
    for (int row = 0; row < kRows; ++row) own += weights[row] >= least ? 1 : 0;
    uint32_t place = AtomicAdd(contender_count_, own);
    DRAFTD_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (weights[row] < least) continue;
      votes_[place] = weights[row];
      first_voters_[place++] = row * kWarpSize + Lanes::index();
    }
    const uint32_t count = Lanes::Sum(own);
    if (Lanes::index() < kAtOnce) votes_[count + Lanes::index()] = 0;
    Lanes::Sync();
    return count;
  }

  alignas(16) uint32_t keys_[kSlots];  // The token plus one.
  uint32_t votes_[kSlots];
  uint32_t first_voters_[kSlots];
  uint32_t heaviest_[kWarpSize];
  uint32_t contender_count_;
};

}  // namespace draftd::blend
