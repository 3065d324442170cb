// How a query's tallies become the scorer's inputs. Any change here needs a new kWeightsVersion.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/blend/counts.h"
#include "kernels/blend/forecasts.h"
#include "kernels/blend/inputs.h"
#include "kernels/blend/tally.h"

namespace draftd::blend {

// Writes one option's inputs, or the query's.
class ByteWriter {
 public:
  DRAFTD_HD explicit ByteWriter(uint8_t* inputs) : next_(inputs) {}

  DRAFTD_HD void Put(uint32_t value) { *next_++ = static_cast<uint8_t>(value); }
  // They must begin at a multiple of 16 bytes.
  template <int kCount>
  DRAFTD_HD void Zeros() {
    memset(__builtin_assume_aligned(next_, 16), 0, kCount);
    next_ += kCount;
  }
  DRAFTD_HD void Flag(bool value) { Put(value ? 128 : 0); }
  DRAFTD_HD void Share(uint32_t part, uint32_t whole) {
    Put(SmallQuotient(part * 128, Max(whole, 1U)));
  }

  // `steps` for each doubling of 1 + count, and a straight line between doublings.
  DRAFTD_HD void Log(uint32_t count, uint32_t steps) {
    const uint32_t sixteenths = Log2InSixteenths(count + 1);
    Put(Min(steps % 16 == 0 ? sixteenths * (steps / 16) : sixteenths * steps / 16, 255U));
  }

 private:
  uint8_t* next_;
};

// Calls write(writer) for so many inputs. A byte might be part of anything, so no load could pass
// its store. They are therefore all stored at the end.
template <int kCount, typename Write>
DRAFTD_HD void WriteTogether(uint8_t* inputs, Write write) {
  uint8_t bytes[kCount];
  ByteWriter out(bytes);
  write(out);
  DRAFTD_UNROLL_ALL
  for (int i = 0; i < kCount; ++i) inputs[i] = bytes[i];
}

// The steps for counts up to 32, up to about 4,000, and of any size.
inline constexpr uint32_t kFew = 48;
inline constexpr uint32_t kMany = 16;
inline constexpr uint32_t kVast = 10;

// A larger source is described as if it had this size, with its frequencies scaled to fit. Its
// buckets are full by then, so more text changes little in them.
inline constexpr uint32_t kLargestSource = 1 << 19;

// A Word is one number for a ByteWriter, and on the CPU may be one for each option.
template <typename Writer, typename Word>
DRAFTD_HD void WriteFrequency(Writer& out, const Word& count, uint32_t source_size) {
  out.Log(count >> (32 - CountLeadingZeros(source_size / kLargestSource)), kMany);
}

// What an option's and the whole query's tallies of a source have in common: 11 inputs.
template <typename Writer, typename Word>
DRAFTD_HD void WriteMatches(Writer& out, const SourceTallyOf<Word>& tally) {
  out.Log(tally.longest(), kFew);
  out.Log(tally.at_longest, kFew);
  DRAFTD_UNROLL
  for (int i = 0; i < kCountedLengths; ++i) out.Log(tally.matching(i), kFew);
  out.Log(tally.long_matches(), kFew);
  out.Log(tally.agreement, kFew);
  out.Put(4 * tally.closeness);
  out.Log(tally.vote, kMany);
  out.Log(tally.soft_vote, kVast);
}

// `frequency` is how often the option's token is in the source.
template <typename Writer, typename Word>
DRAFTD_HD void WriteOptionSourceInputs(Writer& out, const SourceTallyOf<Word>& tally,
                                       const SourceTally all, const Word& frequency,
                                       uint32_t size) {
  WriteMatches(out, tally);
  DRAFTD_UNROLL
  for (int i = 0; i < kCountedLengths; ++i) out.Share(tally.matching(i), all.matching(i));
  out.Share(tally.vote, all.vote);
  out.Share(tally.soft_vote, all.soft_vote);
  out.Put(24 * tally.near_agreement);
  out.Log(SourceTally::kNewest - tally.newest, kMany);
  out.Flag(tally.best != 0 && tally.best == all.best);
  out.Flag(tally.newest != 0 && tally.newest == all.newest);
  out.Log(tally.skipped(), kFew);
  WriteFrequency(out, frequency, size);
}

// `last_seen` is how far back in the context the token is, or 0 if it is not in it.
template <typename Writer, typename Word>
DRAFTD_HD void WriteOptionOwnInputs(Writer& out, const TallyOf<Word>& tally, const Tally& all,
                                    const Word& option, const Word& last_seen) {
  out.Flag(option == uint32_t{kNoneOfThem});
  out.Log(option, kFew);
  out.Share(tally.vote(), all.vote());
  out.Log(tally.sources[kOwn].in_output(), kFew);
  out.Flag(last_seen != 0);
  out.Log(last_seen, kFew);
  DRAFTD_UNROLL
  for (int i = 0; i < kAnchors; ++i) {
    out.Flag(tally.came_by(i, Route::kAligned));
    out.Flag(tally.came_by(i, Route::kSlipped));
    out.Flag(tally.came_by(i, Route::kNearby));
    out.Log(Tally::kFar - tally.nearness[i], kMany);
  }
}

// `shares` are the token's in each order's record. With none, every input is zero.
template <typename Writer, typename Word>
DRAFTD_HD void WriteOptionCountInputs(Writer& out, const Word* shares, const CountRecord* records) {
  Word mixed = {};
  Word greatest = {};
  Word orders = {};
  DRAFTD_UNROLL
  for (int order = 0; order < kCountOrders; ++order) {
    out.Put(shares[order] >> (Follower::kShareBits - 8));
    out.Log(shares[order], kMany);
    mixed += shares[order] * MixingWeight(records, order) >> Follower::kShareBits;
    greatest = Max(greatest, shares[order]);
    orders += (shares[order] + (1U << Follower::kShareBits) - 1) >> Follower::kShareBits;
  }
  out.Put(Min(mixed >> 8, Word{} + 255));
  out.Log(mixed, kMany);
  out.Log(greatest, kMany);
  out.Put(40 * orders);
}

// `wide` says whether common tokens have voted.
DRAFTD_HD void WriteQueryCountInputs(ByteWriter& out, const CountsView& counts,
                                     const CountRecord* records, bool wide) {
  // Counts larger than any that training sees are described as if they were not.
  constexpr uint32_t kMostEvidence = 127;
  uint32_t longest = 0;
  DRAFTD_UNROLL
  for (int order = 0; order < kCountOrders; ++order) {
    out.Put(2 * Min<uint32_t>(records[order].evidence, kMostEvidence));
    out.Put(records[order].confidence);
    if (records[order].evidence != 0) longest = order + 1;
  }
  out.Put(40 * longest);
  out.Log(SmallQuotient(1 << 16, Max(MixingWeight(records, 0), 1U)) - 1, kMany);
  out.Flag(counts.set_count != 0);
  out.Flag(wide);
}

// `standings` are the token's in each key's mean. With none, every input is zero.
template <typename Writer, typename Word>
DRAFTD_HD void WriteOptionForecastInputs(Writer& out, const Word* standings,
                                         const ForecastMean* means) {
  Word mixed = {};
  Word greatest = {};
  Word keys = {};
  Word newest = {};
  Word places = {};
  uint32_t votes = 0;
  DRAFTD_UNROLL
  for (int kind = 0; kind < kForecastKeys; ++kind) {
    const ForecastMean& mean = means[kind];
    const Word share = standings[kind] & 0xffff;
    out.Put(share >> (Follower::kShareBits - 8));
    out.Log(share, kMany);
    out.Share(share, mean.followers[0].share());
    out.Put(standings[kind] >> 16 & 0xff);
    out.Put(standings[kind] >> 24);
    mixed += share * VotesOf(mean, kind);
    votes += VotesOf(mean, kind);
    greatest = Max(greatest, share);
    keys += (share + (1U << Follower::kShareBits) - 1) >> Follower::kShareBits;
    places += standings[kind] >> 16 & 0xff;
    newest += standings[kind] >> 24;
  }
  out.Log(mixed >> Follower::kShareBits, 20);
  out.Log(greatest, kMany);
  out.Put(48 * keys);
  out.Put(places >> 3);
  out.Put(newest >> 2);
  mixed = mixed * SmallQuotient(1 << 16, Max(votes, 1U)) >> 16;
  out.Put(mixed >> (Follower::kShareBits - 8));
  out.Log(mixed, kMany);
}

DRAFTD_HD void WriteQueryForecastInputs(ByteWriter& out, const ForecastsView& forecasts,
                                        const ForecastMean* means, int32_t context_length) {
  DRAFTD_UNROLL
  for (int kind = 0; kind < kForecastKeys; ++kind) {
    out.Log(means[kind].evidence, 24);
    out.Put(means[kind].followers[0].share() >> (Follower::kShareBits - 8));
  }
  const int32_t ago = static_cast<int16_t>(context_length - means[kLastToken].position);
  out.Log(means[kLastToken].evidence == 0 ? 0 : 1 + Min(Max(ago, -ago), 1023), 24);
  // In a tree this is the node's depth. Far beyond that, the engine has stopped sending forecasts.
  out.Log(Min(Max(context_length - forecasts.length, 0), 63), 40);
  out.Put(forecasts.agreement.likeliest);
  out.Put(forecasts.agreement.named);
  out.Put(forecasts.agreement.share);
  out.Put(forecasts.agreement.certainty);
}

// `frequency` is that of the context's last token.
DRAFTD_HD void WriteQuerySourceInputs(ByteWriter& out, const SourceTally& all, uint32_t frequency,
                                      uint32_t size) {
  WriteMatches(out, all);
  out.Log(all.skipped(), kFew);
  out.Log(Min(size, kLargestSource), kVast);
  WriteFrequency(out, frequency, size);
}

DRAFTD_HD void WriteQueryOwnInputs(ByteWriter& out, const Cursor& cursor, uint32_t proposed_tokens,
                                   int32_t context_length, int32_t output_length) {
  constexpr int32_t kLongAgo = 1023;
  out.Log(proposed_tokens, kFew);
  out.Log(output_length, kMany);
  DRAFTD_UNROLL
  for (int i = 0; i < 2; ++i) {
    const uint32_t matched = i == 0 ? cursor.matched_two : cursor.matched_four;
    out.Flag((matched & 1) != 0);
    out.Put(24 * PopCount(matched & 0xff));
    out.Put(7 * PopCount(matched));
  }
  DRAFTD_UNROLL
  for (const Anchor& anchor : cursor.anchors) {
    const int32_t gap = anchor.position == 0 ? kLongAgo : context_length - anchor.context_length;
    out.Flag(gap == 1);
    out.Log(Min(gap, kLongAgo), kMany);
    out.Log(anchor.run, 24);
    out.Flag(anchor.source == kCorpus);
  }
}

}  // namespace draftd::blend
