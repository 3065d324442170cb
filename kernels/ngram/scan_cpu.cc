#include "kernels/ngram/scan_cpu.h"

#include "kernels/ngram/rule.h"

namespace draftd::ngram {
namespace {

constexpr int32_t kBlockTokens = 64;

// A match that beats one of `depth` tokens agrees with the pattern at that depth, and at its last
// token. Testing those two rules out nearly every block, and has no branch to stop vectorisation.
bool BlockMayImprove(const Token* block, const Token* pattern, int32_t depth) {
  uint32_t found = 0;
  for (int32_t i = 0; i < kBlockTokens; ++i) {
    found |= static_cast<uint32_t>(block[i] == pattern[0]) &
             static_cast<uint32_t>(block[i - depth] == pattern[depth]);
  }
  return found != 0;
}

DRAFTD_SIMD_CLONES Score BestScore(const Row& row, const Search& search, const Token* pattern) {
  Score best = 0;
  for (int32_t begin = 0; begin < row.context_length() && search.CanImprove(best);
       begin += kBlockTokens) {
    const int32_t end = Min(begin + kBlockTokens, row.context_length());
    // The first block starts with depth 0, so no block looks back past the start of the text.
    const int32_t depth = MatchOf(best).length;
    if (end - begin == kBlockTokens && !BlockMayImprove(row.text + begin, pattern, depth)) continue;
    for (int32_t i = begin; i < end; ++i) {
      if (row.text[i] == pattern[0]) best = Max(best, search.ScoreAt(pattern, i));
    }
  }
  return best;
}

}  // namespace

void ScanOnCpu(const BatchView& batch, int32_t index) {
  static_assert(kBlockTokens >= kMaxMatchLength);
  const Row& row = batch.rows[index];
  if (!IsScanRow(row)) return;
  StoreTokens<SingleLane>(batch, row);
  const Search search(row);
  Token pattern[kMaxMatchLength];
  search.LoadPattern(batch, row, 0, 1, pattern);
  const Match match = MatchOf(BestScore(row, search, pattern));
  CopyDraft<SingleLane>(batch, row, match, search.CopyEnd(match), batch.outcomes[index]);
}

}  // namespace draftd::ngram
