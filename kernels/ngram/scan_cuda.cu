// The scan is two kernels. The first streams the text that was stored before this batch, at the
// speed of memory. The second has a warp per row: while the first still runs, it stores and
// searches the row's few new tokens; then it takes the better of the two results and copies.
#include "kernels/ngram/scan_cuda.cuh"

namespace draftd::ngram {
namespace {

constexpr int kQuad = 4;  // Tokens in a 16-byte load.
constexpr int kTileThreads = 256;
constexpr int kQuadsPerThread = 4;
constexpr int kTileTokens = kTileThreads * kQuadsPerThread * kQuad;
constexpr int kRowsPerBlock = 4;

DRAFTD_HD int32_t TiledLength(const Row& row) { return row.stored / kQuad * kQuad; }

__global__ void __launch_bounds__(kTileThreads) SearchTilesKernel(const ScanArgs args) {
  __shared__ Token pattern[kMaxMatchLength];
  AllowNextKernel();
  const int thread = static_cast<int>(threadIdx.x);
  const Tile tile = args.tiles[blockIdx.x];

  // Streaming loads: the text is read once, and should not push everything else out of L2.
  int4 quads[kQuadsPerThread];
#pragma unroll
  for (int i = 0; i < kQuadsPerThread; ++i) {
    const int quad = i * kTileThreads + thread;
    quads[i] = quad * kQuad < tile.count
                   ? __ldcs(reinterpret_cast<const int4*>(tile.tokens) + quad)
                   : make_int4(kSeparator, kSeparator, kSeparator, kSeparator);
  }

  const Row& row = args.batch.rows[tile.row];
  const Search search(row);
  const auto begin = static_cast<int32_t>(tile.tokens - row.text);
  search.LoadPattern(args.batch, row, thread, kTileThreads, pattern);
  __syncthreads();

  // Collecting the hits first keeps the warp together until the few that need a closer look.
  const Token last = pattern[0];
  uint32_t hits = 0;
#pragma unroll
  for (int i = 0; i < kQuadsPerThread; ++i) {
    const int4 quad = quads[i];
    hits |= static_cast<uint32_t>((quad.x == last) | (quad.y == last) << 1 | (quad.z == last) << 2 |
                                  (quad.w == last) << 3)
            << i * kQuad;
  }
  Score best = 0;
  for (; hits != 0 && search.CanImprove(best); hits &= hits - 1) {
    const int bit = __ffs(static_cast<int>(hits)) - 1;
    const int32_t position = begin + (bit / kQuad * kTileThreads + thread) * kQuad + bit % kQuad;
    best = Max(best, search.ScoreAt(pattern, position));
  }
  best = WarpLanes::Greatest(best);
  if (best != 0 && WarpLanes::index() == 0) atomicMax(&args.best[tile.row], best);
}

__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize) FinishRowsKernel(const ScanArgs args) {
  __shared__ Token patterns[kRowsPerBlock][kMaxMatchLength];
  AllowNextKernel();
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int32_t index = static_cast<int32_t>(blockIdx.x) * kRowsPerBlock + warp;
  const Row row = index < args.batch.row_count ? args.batch.rows[index] : Row{};
  if (!IsScanRow(row)) {
    AwaitPreviousKernel();  // So that this kernel's end still implies the end of the first.
    return;
  }

  const Search search(row);
  Token* pattern = patterns[warp];
  search.LoadPattern(args.batch, row, WarpLanes::index(), kWarpSize, pattern);
  StoreTokens<WarpLanes>(args.batch, row);
  Score best = 0;
  for (int32_t i = TiledLength(row) + WarpLanes::index();
       i < row.context_length() && search.CanImprove(best); i += kWarpSize) {
    if (row.text[i] == pattern[0]) best = Max(best, search.ScoreAt(pattern, i));
  }
  best = WarpLanes::Greatest(best);

  AwaitPreviousKernel();
  const Match match = MatchOf(Max(best, args.best[index]));
  CopyDraft<WarpLanes>(args.batch, row, match, search.CopyEnd(match), args.batch.outcomes[index]);
}

}  // namespace

void AppendTiles(const Row& row, int32_t index, std::vector<Tile>& tiles) {
  const int32_t length = TiledLength(row);
  if (length == 0 || Search(row).pattern_length() == 0) return;
  // Equal tiles, each a whole number of a warp's loads.
  const int32_t step = RoundUp(CeilDiv(length, CeilDiv(length, kTileTokens)), kQuad * kWarpSize);
  for (int32_t begin = 0; begin < length; begin += step) {
    tiles.push_back({row.text + begin, Min(step, length - begin), index});
  }
}

absl::Status LaunchScan(const LaunchQueue& queue, const ScanArgs& args) {
  DRAFTD_RETURN_IF_ERROR(Launch(queue, {args.tile_count, kTileThreads}, SearchTilesKernel, args));
  // It may overlap the tiles, but not another policy's kernel, which can store the same row.
  const Start start = args.tile_count > 0 ? Start::kEarly : Start::kAfterPrevious;
  const int blocks = CeilDiv(args.batch.row_count, kRowsPerBlock);
  return Launch(queue, {blocks, kRowsPerBlock * kWarpSize, start}, FinishRowsKernel, args);
}

}  // namespace draftd::ngram
