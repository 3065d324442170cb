// How a query's tallies become the scorer's inputs. Any change here needs a new kWeightsVersion.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/blend/inputs.h"
#include "kernels/blend/tally.h"

namespace draftd::blend {

// `steps` for each doubling of 1 + count, and a straight line between doublings.
DRAFTD_HOST_CONSTEXPR DRAFTD_HD uint32_t LogScale(uint32_t count, uint32_t steps) {
  const int zeros = CountLeadingZeros(count + 1);
  const uint32_t sixteenths = 16 * (31 - zeros) + ((count + 1) << zeros >> 27 & 15);
  return Min(sixteenths * steps / 16, 255U);
}

// Half of the inputs are small counts, which a core looks up faster than it computes them.
inline constexpr uint32_t kFewSteps = 48;
#ifndef __CUDA_ARCH__
inline constexpr std::array<uint8_t, kProbes + 1> kFewTable = [] {
  std::array<uint8_t, kProbes + 1> table = {};
  for (uint32_t count = 0; count < table.size(); ++count) table[count] = LogScale(count, kFewSteps);
  return table;
}();
#endif

class InputWriter {
 public:
  DRAFTD_HD explicit InputWriter(uint8_t* inputs) : next_(inputs) {}

  DRAFTD_HD void Put(uint32_t value) { *next_++ = static_cast<uint8_t>(value); }
  DRAFTD_HD void Flag(bool value) { Put(value ? 128 : 0); }
  DRAFTD_HD void Share(uint32_t part, uint32_t whole) { Put(part * 128 / Max(whole, 1U)); }

  DRAFTD_HD void Log(uint32_t count, uint32_t steps) { Put(LogScale(count, steps)); }
  // For counts up to 32, up to about 4,000, and of any size.
  DRAFTD_HD void Few(uint32_t count) {
#ifdef __CUDA_ARCH__
    Log(count, kFewSteps);
#else
    Put(kFewTable[count]);
#endif
  }
  DRAFTD_HD void Many(uint32_t count) { Log(count, 16); }
  DRAFTD_HD void Vast(uint32_t count) { Log(count, 10); }

  // A source larger than any that training sees is described as if it were not, with its counts
  // scaled to fit: the network would only be guessing.
  static constexpr uint32_t kLargestSource = 1 << 19;
  DRAFTD_HD void Frequency(uint32_t count, uint32_t source_size) {
    Many(count >> (32 - CountLeadingZeros(source_size / kLargestSource)));
  }

  // What an option's and the whole query's tallies of a source have in common: 11 inputs.
  DRAFTD_HD void Matches(const SourceTally& tally) {
    Few(tally.longest());
    Few(tally.at_longest);
    DRAFTD_UNROLL
    for (int i = 0; i < kCountedLengths; ++i) Few(tally.matching(i));
    Few(tally.long_matches());
    Few(tally.agreement);
    Put(4 * tally.closeness);
    Many(tally.vote);
    Vast(tally.soft_vote);
  }

 private:
  uint8_t* next_;
};

// `frequency` is how often the option's token is in the source.
DRAFTD_HD void WriteOptionSourceInputs(const SourceTally tally, const SourceTally all,
                                       uint32_t frequency, uint32_t size, uint8_t* inputs) {
  InputWriter out(inputs);
  out.Matches(tally);
  DRAFTD_UNROLL
  for (int i = 0; i < kCountedLengths; ++i) out.Share(tally.matching(i), all.matching(i));
  out.Share(tally.vote, all.vote);
  out.Share(tally.soft_vote, all.soft_vote);
  out.Put(24 * tally.near_agreement);
  out.Many(SourceTally::kNewest - tally.newest);
  out.Flag(tally.best != 0 && tally.best == all.best);
  out.Flag(tally.newest != 0 && tally.newest == all.newest);
  out.Few(tally.skipped());
  out.Frequency(frequency, size);
}

// `last_seen` is how far back in the context the token is, or 0 if it is not in it.
DRAFTD_HD void WriteOptionOwnInputs(const Tally& tally, const Tally& all, int option,
                                    uint32_t last_seen, uint8_t* inputs) {
  InputWriter out(inputs);
  out.Flag(option == kNoneOfThem);
  out.Few(option);
  out.Share(tally.vote(), all.vote());
  out.Few(tally.sources[kOwn].in_output());
  out.Flag(last_seen != 0);
  out.Few(last_seen);
  DRAFTD_UNROLL
  for (int i = 0; i < kAnchors; ++i) {
    out.Flag(tally.came_by(i, Route::kAligned));
    out.Flag(tally.came_by(i, Route::kSlipped));
    out.Flag(tally.came_by(i, Route::kNearby));
    out.Many(Tally::kFar - tally.nearness[i]);
  }
}

// `frequency` is that of the context's last token.
DRAFTD_HD void WriteQuerySourceInputs(const SourceTally all, uint32_t frequency, uint32_t size,
                                      uint8_t* inputs) {
  InputWriter out(inputs);
  out.Matches(all);
  out.Few(all.skipped());
  out.Vast(Min(size, InputWriter::kLargestSource));
  out.Frequency(frequency, size);
}

DRAFTD_HD void WriteQueryOwnInputs(const Cursor& cursor, uint32_t proposed_tokens,
                                   int32_t context_length, int32_t output_length, uint8_t* inputs) {
  constexpr int32_t kLongAgo = 1023;
  InputWriter out(inputs);
  out.Few(proposed_tokens);
  out.Many(output_length);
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
    out.Many(Min(gap, kLongAgo));
    out.Log(anchor.run, 24);
    out.Flag(anchor.source == kCorpus);
  }
}

}  // namespace draftd::blend
