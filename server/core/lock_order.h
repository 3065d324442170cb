// The order in which the server's locks are taken. base/mutex.h checks it.
#pragma once

namespace draftd {

// A thread that holds one of these may take only those below it. Every other lock has the last
// rank: it guards a few fields, and nothing is locked under it.
//
// Two waits happen under a lock. A step waits for its batch and for index builds under kClientLock.
// CorpusMemory waits for running batches and corpus builds under kCorpusMemoryLock, so those must
// never ask the memory budget to make room.
enum LockRank {
  kClientLock,
  kReceiverLock,
  kCorpusMemoryLock,
  kCorpusStoreLock,
  kCorpusLock,
};

}  // namespace draftd
