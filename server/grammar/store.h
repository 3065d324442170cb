// The vocabularies and compiled grammars of all tenants, and the threads that compile them.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "base/mutex.h"
#include "server/core/tenants.h"
#include "server/grammar/compiler_process.h"
#include "server/grammar/fair_queue.h"
#include "server/grammar/grammar.h"

namespace draftd::grammar {

// A vocabulary that a tenant has registered.
struct Registration {
  const VocabularyText text;
  const MemoryBudget::Charge charge;
  std::once_flag building;
  std::optional<Vocabulary> built;  // By the first compilation that needs it.
};

// One grammar, from when it is first named. Thread-safe.
class Compilation {
 public:
  bool done() const { return done_.load(std::memory_order_acquire); }
  void Await(std::chrono::steady_clock::time_point deadline) const { ready_.wait_until(deadline); }
  // Only once it is done.
  const absl::StatusOr<Grammar>& result() const { return *result_; }

 private:
  friend class Store;
  void Finish(absl::StatusOr<Grammar> result, MemoryBudget::Charge charge);

  std::string tenant_;
  std::shared_ptr<Registration> vocabulary_;
  GrammarKind kind_ = GrammarKind::kUnknown;
  Whitespace whitespace_ = Whitespace::kAny;
  bool engine_decides_ = false;
  std::string key_;  // In the store, until it is done. It ends with the source.
  size_t source_bytes_ = 0;
  std::atomic<int> holders_ = 0;  // Changed only under the store's lock.
  MemoryBudget* budget_ = nullptr;
  MemoryBudget::Charge charge_;
  bool lasting_ = true;  // False after a failure that is not the grammar's.
  std::optional<absl::StatusOr<Grammar>> result_;
  std::atomic<bool> done_ = false;
  std::promise<void> promise_;
  std::shared_future<void> ready_ = promise_.get_future();
};

// Thread-safe. No call waits for a compiler, and no thread or process runs until a grammar is
// named. A grammar that could not be compiled is remembered too, so that it is not tried again for
// each request.
class Store {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit Store(const Limits& limits);
  ~Store();

  // `budget` is the tenant's. FAILED_PRECONDITION if the id stands for another vocabulary.
  absl::Status Register(const std::string& tenant, const VocabularySpec& vocabulary,
                        MemoryBudget& budget);
  // Starts to compile the grammar, unless the tenant has it. NOT_FOUND if its vocabulary is not
  // registered. It is kept for as long as the pointer is held, which must end before the store
  // does. Compiling stops when no such pointer is left.
  absl::StatusOr<std::shared_ptr<const Compilation>> Compile(const std::string& tenant,
                                                             const GrammarSpec& grammar,
                                                             MemoryBudget& budget);

  // Forgets what nobody has held for ten minutes; and more, oldest first, until the rest of what
  // nobody holds fits in a sixteenth of the memory. The owner calls it now and then.
  void Expire(TimePoint now);

 private:
  template <typename T>
  struct Cached {
    std::shared_ptr<T> Hold() {
      last_held = TimePoint::max();
      return value;
    }

    std::shared_ptr<T> value;
    TimePoint last_held = TimePoint::max();  // Until Expire finds that nobody holds it.
  };

  struct Queue {
    size_t thread_count;
    std::chrono::milliseconds time;  // For each grammar.
    FairQueue<Compilation> work;
    std::vector<std::jthread> threads;
  };

  // A process serves one registration, so that tenants share nothing, not even its cache of rules.
  struct Compiler {
    Compiler(std::shared_ptr<Registration> served, const std::atomic<bool>& stop)
        : vocabulary(std::move(served)), process(vocabulary->text, stop) {}

    const std::shared_ptr<Registration> vocabulary;
    CompilerProcess process;
    TimePoint idle_since;
  };

  // Adds a holder, and Release takes it off.
  absl::StatusOr<std::shared_ptr<Compilation>> FindOrStart(const std::string& tenant,
                                                           const GrammarSpec& grammar,
                                                           MemoryBudget& budget);
  void Release(const std::shared_ptr<Compilation>& compilation);

  void Enqueue(Queue& queue, const std::shared_ptr<Compilation>& compilation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if there is none for a while, or it is time to stop.
  std::shared_ptr<Compilation> Dequeue(Queue& queue);
  void Serve(Queue& queue);
  // In a process that its vocabulary has left idle, or else in a new one.
  absl::StatusOr<Compiled> RunCompiler(const Compilation& compilation,
                                       std::chrono::milliseconds time);
  // Ends those that have been idle for long, or are too many.
  void EndIdleCompilers();
  // For one that is not finished. It is forgotten if nobody holds it.
  void Requeue(Queue& queue, const std::shared_ptr<Compilation>& compilation);
  // Finishes it with what the compiler gave.
  static void TakeResult(Compilation& compilation, absl::StatusOr<Compiled> compiled);

  const Limits limits_;
  std::atomic<bool> stopping_ = false;
  Mutex mutex_;
  CondVar changed_;
  // By tenant and id; and by tenant, vocabulary, kind, settings and source.
  std::map<std::pair<std::string, std::string>, Cached<Registration>> vocabularies_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Cached<Compilation>> grammars_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::unique_ptr<Compiler>> idle_ ABSL_GUARDED_BY(mutex_);  // Longest idle first.
  // Each grammar gets a second in the first queue, and goes on to the other if that is not enough.
  // So a slow one holds up the quick ones for no longer than that. The first has two threads, so
  // that one tenant does not hold up the others at all.
  Queue quick_;
  Queue slow_;
};

}  // namespace draftd::grammar
