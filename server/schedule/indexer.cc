#include "server/schedule/indexer.h"

namespace draftd {

Indexer::Indexer(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      for (auto task = Dequeue(); task.valid(); task = Dequeue()) task();
    });
  }
}

Indexer::~Indexer() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

void Indexer::Enqueue(std::packaged_task<void()> task) {
  const MutexLock lock(mutex_);
  queue_.push_back(std::move(task));
  changed_.NotifyOne();
}

std::packaged_task<void()> Indexer::Dequeue() {
  const MutexLock lock(mutex_);
  while (queue_.empty() && !stopping_) changed_.Wait(mutex_);
  if (stopping_) return {};
  std::packaged_task<void()> task = std::move(queue_.front());
  queue_.pop_front();
  return task;
}

}  // namespace draftd
