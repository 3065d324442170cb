// The n-gram scan on the GPU.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/batch/row.h"
#include "kernels/ngram/rule.h"
#include "kernels/runtime/launch.cuh"

namespace draftd::ngram {

// One block's share of a row's stored text. It carries its own pointer, so that the block can start
// loading text without waiting for the row.
struct alignas(16) Tile {
  const Token* tokens;
  int32_t count;  // A multiple of 4.
  int32_t row;
};

// Adds the tiles of the row with this index in its batch. Rows of any mix of lengths thus become
// blocks of about equal work.
void AppendTiles(const Row& row, int32_t index, std::vector<Tile>& tiles);

struct ScanArgs {
  BatchView batch;
  const Tile* tiles;
  int32_t tile_count;
  Score* best;  // One per row, zeroed.
};

// Stores the new tokens of each scan row, and drafts for those that ask.
absl::Status LaunchScan(const LaunchQueue& queue, const ScanArgs& args);

}  // namespace draftd::ngram
