// Counting a query's ballots with many threads, and ranking their tokens.
#pragma once

#include <cstdint>

#include "kernels/blend/ballots.h"
#include "kernels/blend/inputs.h"

namespace draftd::blend {

// A hash table with a slot for each distinct token. Which slot a token gets depends on the order
// of the ballots, and nothing else does.
class alignas(16) VoteTable {
 public:
  template <typename Lanes>
  DRAFTD_HD void Clear() {
    DRAFTD_UNROLL_ALL
    for (int i = Lanes::index(); i < kSlots; i += Lanes::kCount) {
      keys_[i] = weights_[i] = first_voters_[i] = 0;
    }
  }

  // Any threads may vote at once.
  DRAFTD_HD void Add(Ballot ballot) {
    const uint32_t key = static_cast<uint32_t>(ballot.token) + 1;
    uint32_t slot = (key * 0x9e3779b1U >> 16) * kSlots >> 16;
    for (uint32_t held; (held = AtomicClaim(keys_[slot], key)) != 0 && held != key;) {
      slot = slot + 1 == kSlots ? 0 : slot + 1;
    }
    AtomicAdd(weights_[slot], ballot.weight & ~Ballot::kVoterMask);
    AtomicMax(first_voters_[slot], ballot.weight & Ballot::kVoterMask);
  }

  // Writes the kRanked heaviest tokens, or kNothing for want of them, and returns how many tokens
  // there are. All the lanes call it, and it uses the table up.
  //
  // Comparing all pairs would be most of a query's work. So the slots are taken as 32 columns, and
  // a token that is lighter than the heaviest of kRanked columns is out.
  template <typename Lanes>
  DRAFTD_HD uint32_t Rank(Ballot* ranked) {
    for (int i = Lanes::index(); i < kRanked; i += Lanes::kCount) ranked[i] = {kNothing, 0};
    const uint32_t tokens = WeighColumns<Lanes>();
    ListContenders<Lanes>(LeastContender<Lanes>());
    const uint32_t count = contender_count_;
    for (uint32_t i = Lanes::index(); i < count; i += Lanes::kCount) {
      const uint32_t weight = contenders_.weights[i];
      uint32_t rank = 0;
      for (uint32_t j = 0; j < count; ++j) rank += contenders_.weights[j] > weight ? 1 : 0;
      if (rank < kRanked) ranked[rank] = {static_cast<Token>(contenders_.keys[i] - 1), weight};
    }
    Lanes::Sync();
    return tokens;
  }

 private:
  static constexpr int kColumns = kWarpSize;
  static constexpr int kRows = 10;
  static constexpr int kSlots = kColumns * kRows;
  static_assert(kSlots > kVoters);

  // Completes each slot's weight, and returns how many have one.
  template <typename Lanes>
  DRAFTD_HD uint32_t WeighColumns() {
    uint32_t tokens = 0;
    for (int column = Lanes::index(); column < kColumns; column += Lanes::kCount) {
      uint32_t heaviest = 0;
      DRAFTD_UNROLL_ALL
      for (int row = 0; row < kRows; ++row) {
        const int slot = row * kColumns + column;
        const uint32_t weight = weights_[slot] |= first_voters_[slot];
        heaviest = Max(heaviest, weight);
        tokens += Min(weight, 1U);
      }
      heaviest_[column] = heaviest;
    }
    WriteOnce<Lanes>(contender_count_, 0U);
    return Lanes::Sum(tokens);
  }

  template <typename Lanes>
  DRAFTD_HD uint32_t LeastContender() const {
    uint32_t least = 1;
    for (int column = Lanes::index(); column < kColumns; column += Lanes::kCount) {
      uint32_t heavier = 0;
      DRAFTD_UNROLL_ALL
      for (const uint32_t other : heaviest_) heavier += other > heaviest_[column] ? 1 : 0;
      if (heavier == kRanked - 1) least = Max(least, heaviest_[column]);
    }
    return Lanes::Greatest(least);
  }

  template <typename Lanes>
  DRAFTD_HD void ListContenders(uint32_t least) {
    for (int column = Lanes::index(); column < kColumns; column += Lanes::kCount) {
      uint32_t rows = 0;
      DRAFTD_UNROLL_ALL
      for (int row = 0; row < kRows; ++row) {
        rows |= static_cast<uint32_t>(weights_[row * kColumns + column] >= least) << row;
      }
      for (uint32_t i = AtomicAdd(contender_count_, PopCount(rows)); rows != 0; rows &= rows - 1) {
        const int slot = CountTrailingZeros(rows) * kColumns + column;
        contenders_.weights[i] = weights_[slot];
        contenders_.keys[i++] = keys_[slot];
      }
    }
    Lanes::Sync();
  }

  uint32_t keys_[kSlots];  // The token plus one.
  uint32_t weights_[kSlots];
  union {
    uint32_t first_voters_[kSlots];
    struct {
      uint32_t weights[kRanked * kRows];
      uint32_t keys[kRanked * kRows];
    } contenders_;
  };
  uint32_t heaviest_[kColumns];
  uint32_t contender_count_;
};

}  // namespace draftd::blend
