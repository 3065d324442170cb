// Shares a batch's rows among the CPU back end's threads.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend/work.h"
#include "kernels/batch/row_ref.h"

namespace draftd {

// Each thread gets an equal share. A request goes to the thread that had it last, wherever it now
// stands in the batch, since that core has its text and index in cache. A thread that runs out of
// rows takes those of the others, so none waits for a thread that is slow to wake.
class RowQueues {
 public:
  // Take gives at most `group_rows` at a time.
  RowQueues(int threads, int group_rows) : group_rows_(group_rows), queues_(threads) {}

  // How many threads a batch of that many rows can use. Thread-safe.
  int ThreadsFor(size_t rows) const;

  // Deals out the rows that have a text, and returns how many threads got any. No Take may be in
  // progress, and the steps must not change until all rows have run.
  int Fill(std::span<Work* const> steps);

  // Rows that no other call has returned; none when all have been taken. Thread-safe.
  std::span<const RowRef> Take(int thread);

 private:
  struct alignas(64) Queue {
    std::vector<RowRef> rows;
    std::atomic<size_t> taken = 0;
  };

  uint8_t& LastThread(const RowRef& row);

  const size_t group_rows_;
  std::vector<Queue> queues_;
  int threads_ = 1;  // In this batch.
  std::vector<BatchView> steps_;
  std::vector<RowRef> unplaced_;
  // By a hash of the text's address. Requests that collide only lose some of their cache.
  std::array<uint8_t, 1 << 14> last_threads_ = {};
};

}  // namespace draftd
