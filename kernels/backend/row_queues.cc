#include "kernels/backend/row_queues.h"

#include <algorithm>

#include "absl/hash/hash.h"

namespace draftd {

int RowQueues::ThreadsFor(size_t rows) const {
  return static_cast<int>(std::clamp<size_t>(rows, 1, queues_.size()));
}

int RowQueues::Fill(std::span<Work* const> steps) {
  steps_.clear();
  for (Work* work : steps) steps_.push_back(work->view());
  unplaced_.clear();
  for (const BatchView& step : steps_) {
    for (int32_t i = 0; i < step.row_count; ++i) {
      if (step.rows[i].text != nullptr) unplaced_.push_back({&step, i});
    }
  }
  threads_ = ThreadsFor(unplaced_.size());
  for (int thread = 0; thread < threads_; ++thread) {
    queues_[thread].rows.clear();
    queues_[thread].taken.store(0, std::memory_order_relaxed);
  }
  const size_t share = CeilDiv<size_t>(unplaced_.size(), threads_);
  const auto place = [&](const RowRef& row, int thread) {
    if (thread >= threads_ || queues_[thread].rows.size() == share) return false;
    queues_[thread].rows.push_back(row);
    return true;
  };
  std::erase_if(unplaced_, [&](const RowRef& row) { return place(row, LastThread(row)); });
  int thread = 0;
  for (const RowRef& row : unplaced_) {
    while (!place(row, thread)) ++thread;
    LastThread(row) = static_cast<uint8_t>(thread);
  }
  return threads_;
}

std::span<const RowRef> RowQueues::Take(int thread) {
  for (int i = 0; i < threads_; ++i) {
    Queue& queue = queues_[(thread + i) % threads_];
    const size_t size = queue.rows.size();
    for (size_t first = queue.taken; first < size;) {
      // Groups shrink towards the end, so that the threads finish together. Two rows are enough to
      // overlap most cache misses.
      const size_t left = size - first;
      const size_t count =
          std::min({left, group_rows_, threads_ == 1 ? left : Max<size_t>(left / 2, 2)});
      if (queue.taken.compare_exchange_weak(first, first + count)) {
        return std::span(queue.rows).subspan(first, count);
      }
    }
  }
  return {};
}

uint8_t& RowQueues::LastThread(const RowRef& row) {
  return last_threads_[absl::HashOf(row.row().text) % last_threads_.size()];
}

}  // namespace draftd
