#include "server/grammar/store.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "base/stopwatch.h"
#include "server/core/checks.h"

namespace draftd::grammar {
namespace {

constexpr std::chrono::milliseconds kQuickTime(1000);
constexpr std::chrono::minutes kIdleGrammar(10);
constexpr std::chrono::seconds kIdleProcess(60);
constexpr size_t kMaxIdleProcesses = 16;
// Of one tenant, in one queue.
constexpr size_t kMaxWaiting = 4096;
// For a Compilation, its place in the tables, and its error.
constexpr size_t kEntryBytes = 2048;
constexpr auto kNewWork = MemoryBudget::Purpose::kNewWork;

std::string KeyOf(const std::string& tenant, const GrammarSpec& grammar) {
  return absl::StrCat(tenant.size(), " ", tenant, grammar.vocabulary_id.size(), " ",
                      grammar.vocabulary_id, static_cast<int>(grammar.kind),
                      static_cast<int>(grammar.whitespace),
                      static_cast<int>(grammar.engine_decides), grammar.source);
}

}  // namespace

void Compilation::Finish(absl::StatusOr<Grammar> result, MemoryBudget::Charge charge) {
  if (result.ok()) charge_.Add(std::move(charge));
  key_ = std::string();
  result_.emplace(std::move(result));
  done_.store(true, std::memory_order_release);
  promise_.set_value();
}

Store::Store(const Limits& limits)
    : limits_(limits),
      quick_{.thread_count = 2,
             .time = std::min<std::chrono::milliseconds>(limits.grammar_time, kQuickTime)},
      slow_{.thread_count = 1, .time = limits.grammar_time} {}

Store::~Store() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  // The first may still hand a grammar to the second.
  quick_.threads.clear();
  slow_.threads.clear();
}

absl::Status Store::Register(const std::string& tenant, const VocabularySpec& vocabulary,
                             MemoryBudget& budget) {
  DRAFTD_RETURN_IF_ERROR(CheckVocabulary(vocabulary));
  const std::pair key(tenant, std::string(vocabulary.id));
  VocabularyText text = VocabularyText::From(vocabulary);
  std::shared_ptr<Registration> known;
  {
    const MutexLock lock(mutex_);
    if (const auto found = vocabularies_.find(key); found != vocabularies_.end()) {
      known = found->second.Hold();
    }
  }
  if (known) {
    if (known->text == text) return absl::OkStatus();
    return absl::FailedPreconditionError("another vocabulary has the id " + Quoted(vocabulary.id));
  }
  DRAFTD_ASSIGN_OR_RETURN(auto charge, budget.Take(text.EstimateBytes(), kNewWork));
  std::shared_ptr<Registration> added(new Registration{std::move(text), std::move(charge)});
  const MutexLock lock(mutex_);
  vocabularies_.try_emplace(key, Cached<Registration>{std::move(added)});
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Compilation>> Store::Compile(const std::string& tenant,
                                                                  const GrammarSpec& grammar,
                                                                  MemoryBudget& budget) {
  DRAFTD_RETURN_IF_ERROR(CheckGrammar(grammar));
  DRAFTD_ASSIGN_OR_RETURN(const auto compilation, FindOrStart(tenant, grammar, budget));
  return std::shared_ptr<const Compilation>(
      compilation.get(), [this, compilation](const Compilation*) { Release(compilation); });
}

absl::StatusOr<std::shared_ptr<Compilation>> Store::FindOrStart(const std::string& tenant,
                                                                const GrammarSpec& grammar,
                                                                MemoryBudget& budget) {
  std::string key = KeyOf(tenant, grammar);
  // Before the lock, since making room takes others.
  DRAFTD_ASSIGN_OR_RETURN(auto charge, budget.Take(kEntryBytes + 2 * key.size(), kNewWork));
  const MutexLock lock(mutex_);
  if (const auto found = grammars_.find(key); found != grammars_.end()) {
    Compilation& known = *found->second.value;
    if (!known.done() || known.lasting_) {
      ++known.holders_;
      return found->second.Hold();
    }
  }
  const auto vocabulary = vocabularies_.find({tenant, std::string(grammar.vocabulary_id)});
  if (vocabulary == vocabularies_.end()) {
    return absl::NotFoundError(
        absl::StrCat("the vocabulary ", Quoted(grammar.vocabulary_id), " is not registered"));
  }
  if (std::max(quick_.work.waiting(tenant), slow_.work.waiting(tenant)) >= kMaxWaiting) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tenant has ", kMaxWaiting, " grammars waiting to be compiled"));
  }
  auto compilation = std::make_shared<Compilation>();
  compilation->tenant_ = tenant;
  compilation->vocabulary_ = vocabulary->second.value;
  compilation->kind_ = grammar.kind;
  compilation->whitespace_ = grammar.whitespace;
  compilation->engine_decides_ = grammar.engine_decides;
  compilation->key_ = key;
  compilation->source_bytes_ = grammar.source.size();
  compilation->budget_ = &budget;
  compilation->charge_ = std::move(charge);
  Enqueue(quick_, compilation);
  grammars_[std::move(key)] = {compilation};
  ++compilation->holders_;
  return compilation;
}

// One that is being compiled is left to its thread, which sees that it has no holder.
void Store::Release(const std::shared_ptr<Compilation>& compilation) {
  const MutexLock lock(mutex_);
  if (--compilation->holders_ > 0 || compilation->done()) return;
  for (Queue* const queue : {&quick_, &slow_}) {
    if (queue->work.Remove(compilation->tenant_, compilation)) grammars_.erase(compilation->key_);
  }
}

void Store::Enqueue(Queue& queue, const std::shared_ptr<Compilation>& compilation) {
  while (!stopping_ && queue.threads.size() < queue.thread_count) {
    queue.threads.emplace_back([this, &queue] { Serve(queue); });
  }
  queue.work.Add(compilation->tenant_, compilation);
  changed_.NotifyAll();
}

std::shared_ptr<Compilation> Store::Dequeue(Queue& queue) {
  const MutexLock lock(mutex_);
  const TimePoint since = idle_.empty() ? TimePoint::clock::now() : idle_.front()->idle_since;
  while (!stopping_) {
    if (std::shared_ptr<Compilation> next = queue.work.Take()) return next;
    if (!changed_.WaitUntil(mutex_, since + kIdleProcess)) break;
  }
  return nullptr;
}

void Store::Serve(Queue& queue) {
  for (; !stopping_; EndIdleCompilers()) {
    const std::shared_ptr<Compilation> next = Dequeue(queue);
    if (!next) continue;
    const Stopwatch watch;
    auto compiled = Catching([&] { return RunCompiler(*next, queue.time); });
    // A request may have come to want one that was given up.
    const bool given_up = absl::IsCancelled(compiled.status());
    const bool slow = absl::IsDeadlineExceeded(compiled.status()) && queue.time < slow_.time;
    if (!given_up && !slow) {
      TakeResult(*next, std::move(compiled));
    } else if (const auto status = Catching([&] { Requeue(slow ? slow_ : queue, next); });
               !status.ok()) {
      TakeResult(*next, status);
    }
    const MutexLock lock(mutex_);
    queue.work.Finish(next->tenant_, watch.elapsed());
    changed_.NotifyAll();
  }
}

absl::StatusOr<Compiled> Store::RunCompiler(const Compilation& compilation,
                                            std::chrono::milliseconds time) {
  std::unique_ptr<Compiler> compiler;
  {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find(idle_, compilation.vocabulary_, &Compiler::vocabulary);
    if (found != idle_.end()) {
      compiler = std::move(*found);
      idle_.erase(found);
    }
  }
  if (!compiler) compiler = std::make_unique<Compiler>(compilation.vocabulary_, stopping_);
  const Job job = {compilation.kind_, compilation.whitespace_, compilation.engine_decides_, time,
                   limits_.grammar_memory_bytes};
  const absl::string_view key = compilation.key_;
  auto compiled = compiler->process.Compile(job, key.substr(key.size() - compilation.source_bytes_),
                                            [&] { return compilation.holders_ > 0; });
  if (compiler->process.running()) {
    const MutexLock lock(mutex_);
    compiler->idle_since = TimePoint::clock::now();
    idle_.push_back(std::move(compiler));
  }
  return compiled;
}

void Store::EndIdleCompilers() {
  while (true) {
    std::unique_ptr<Compiler> ended;  // After the lock is let go, since that takes time.
    const MutexLock lock(mutex_);
    if (idle_.empty()) return;
    const bool stale = TimePoint::clock::now() >= idle_.front()->idle_since + kIdleProcess;
    if (!stale && idle_.size() <= kMaxIdleProcesses) return;
    ended = std::move(idle_.front());
    idle_.pop_front();
  }
}

void Store::Requeue(Queue& queue, const std::shared_ptr<Compilation>& compilation) {
  const MutexLock lock(mutex_);
  if (compilation->holders_ > 0) return Enqueue(queue, compilation);
  grammars_.erase(compilation->key_);
}

void Store::TakeResult(Compilation& compilation, absl::StatusOr<Compiled> compiled) {
  compilation.lasting_ = !absl::IsUnavailable(compiled.status());
  if (!compiled.ok()) return compilation.Finish(compiled.status(), {});
  Registration& vocabulary = *compilation.vocabulary_;
  MemoryBudget::Charge charge;
  absl::StatusOr<Grammar> grammar = Catching([&]() -> absl::StatusOr<Grammar> {
    std::call_once(vocabulary.building, [&] { vocabulary.built.emplace(vocabulary.text); });
    Grammar loaded = {.vocabulary = *vocabulary.built,
                      .schema = std::move(compiled->schema),
                      .table = std::move(compiled->table),
                      .banned = std::move(compiled->banned),
                      .refusal = compiled->refusal};
    if (!compiled->json.empty()) {
      loaded.compiled = std::get<xgrammar::CompiledGrammar>(
          xgrammar::CompiledGrammar::DeserializeJSON(compiled->json, vocabulary.built->xgrammar()));
    }
    DRAFTD_ASSIGN_OR_RETURN(charge, compilation.budget_->Take(loaded.bytes(), kNewWork));
    return loaded;
  });
  compilation.lasting_ = !absl::IsResourceExhausted(grammar.status());
  compilation.Finish(std::move(grammar), std::move(charge));
}

void Store::Expire(TimePoint now) {
  struct Idle {
    TimePoint since;
    size_t bytes;
    const std::string* tenant;
    std::function<std::shared_ptr<void>()> remove;
  };
  std::vector<std::shared_ptr<void>> removed;  // Freed after the lock is let go.
  const MutexLock lock(mutex_);
  std::vector<Idle> idle;
  const auto note = [&](auto& table, auto describe) {
    for (auto entry = table.begin(); entry != table.end(); ++entry) {
      auto& [value, last_held] = entry->second;
      last_held = value.use_count() > 1 ? TimePoint::max() : std::min(last_held, now);
      if (last_held > now) continue;
      const auto [bytes, tenant] = describe(entry->first, *value);
      idle.push_back({last_held, bytes, tenant,
                      [&table, entry] { return table.extract(entry).mapped().value; }});
    }
  };
  note(grammars_, [](const auto&, const Compilation& grammar) {
    return std::pair(grammar.charge_.bytes(), &grammar.tenant_);
  });
  note(vocabularies_, [](const auto& key, const Registration& vocabulary) {
    return std::pair(vocabulary.charge.bytes(), &key.first);
  });
  std::ranges::sort(idle, std::greater(), &Idle::since);
  const size_t share = limits_.memory_bytes / 16;
  const size_t tenant_share =
      limits_.tenant_memory_bytes ? limits_.tenant_memory_bytes / 16 : share;
  size_t kept = 0;
  absl::flat_hash_map<std::string, size_t> kept_for;
  for (const Idle& entry : idle) {
    size_t& own = kept_for[*entry.tenant];
    if (now - entry.since < kIdleGrammar && kept + entry.bytes <= share &&
        own + entry.bytes <= tenant_share) {
      kept += entry.bytes;
      own += entry.bytes;
    } else {
      removed.push_back(entry.remove());
    }
  }
}

}  // namespace draftd::grammar
