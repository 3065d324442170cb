#include "server/grammar/store.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "server/core/checks.h"

namespace draftd::grammar {
namespace {

constexpr std::chrono::milliseconds kQuickTime(1000);
constexpr std::chrono::minutes kIdleGrammar(10);
constexpr std::chrono::seconds kIdleProcess(60);
// Of one tenant, in one queue.
constexpr size_t kMaxWaiting = 4096;
// For a Compilation, its place in the tables, and its error.
constexpr size_t kEntryBytes = 2048;
constexpr auto kNewWork = MemoryBudget::Purpose::kNewWork;

std::string KeyOf(const std::string& tenant, const GrammarSpec& grammar) {
  return absl::StrCat(tenant.size(), " ", tenant, grammar.vocabulary_id.size(), " ",
                      grammar.vocabulary_id, static_cast<int>(grammar.kind),
                      static_cast<int>(grammar.whitespace), grammar.source);
}

}  // namespace

void Compilation::Finish(absl::StatusOr<Grammar> result, MemoryBudget::Charge charge) {
  if (result.ok()) charge_.Add(std::move(charge));
  source_ = std::string();
  result_.emplace(std::move(result));
  done_.store(true, std::memory_order_release);
  promise_.set_value();
}

Store::~Store() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  // The first may still hand a grammar to the second.
  quick_.thread = {};
  slow_.thread = {};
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
  std::string key = KeyOf(tenant, grammar);
  // Before the lock, since making room takes others.
  DRAFTD_ASSIGN_OR_RETURN(auto charge, budget.Take(kEntryBytes + 2 * key.size(), kNewWork));
  const MutexLock lock(mutex_);
  if (const auto found = grammars_.find(key); found != grammars_.end()) {
    const Compilation& known = *found->second.value;
    if (!known.done() || known.lasting_) return found->second.Hold();
  }
  const auto vocabulary = vocabularies_.find({tenant, std::string(grammar.vocabulary_id)});
  if (vocabulary == vocabularies_.end()) {
    return absl::NotFoundError(
        absl::StrCat("the vocabulary ", Quoted(grammar.vocabulary_id), " is not registered"));
  }
  for (const Queue* queue : {&quick_, &slow_}) {
    const auto found = queue->waiting.find(tenant);
    if (found != queue->waiting.end() && found->second.size() >= kMaxWaiting) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the tenant has ", kMaxWaiting, " grammars waiting to be compiled"));
    }
  }
  auto compilation = std::make_shared<Compilation>();
  compilation->tenant_ = tenant;
  compilation->vocabulary_ = vocabulary->second.value;
  compilation->kind_ = grammar.kind;
  compilation->whitespace_ = grammar.whitespace;
  compilation->source_ = std::string(grammar.source);
  compilation->budget_ = &budget;
  compilation->charge_ = std::move(charge);
  Enqueue(quick_, compilation);
  grammars_[std::move(key)] = {compilation};
  return compilation;
}

void Store::Enqueue(Queue& queue, std::shared_ptr<Compilation> compilation) {
  if (!queue.thread.joinable()) queue.thread = std::jthread([this, &queue] { Serve(queue); });
  queue.waiting[compilation->tenant_].push_back(std::move(compilation));
  changed_.NotifyAll();
}

std::shared_ptr<Compilation> Store::Dequeue(Queue& queue) {
  const MutexLock lock(mutex_);
  const auto deadline = std::chrono::steady_clock::now() + kIdleProcess;
  while (queue.waiting.empty() && !stopping_ && changed_.WaitUntil(mutex_, deadline)) {
  }
  if (queue.waiting.empty() || stopping_) return nullptr;
  auto turn = queue.waiting.upper_bound(queue.last_tenant);
  if (turn == queue.waiting.end()) turn = queue.waiting.begin();
  queue.last_tenant = turn->first;
  std::shared_ptr<Compilation> next = std::move(turn->second.front());
  turn->second.pop_front();
  if (turn->second.empty()) queue.waiting.erase(turn);
  return next;
}

void Store::Serve(Queue& queue) {
  // A process serves one registration, so that tenants share nothing, not even its cache of rules.
  std::shared_ptr<Registration> vocabulary;
  std::optional<CompilerProcess> process;
  const std::chrono::milliseconds whole_time = limits_.grammar_time;
  const auto time = &queue == &quick_ ? std::min(whole_time, kQuickTime) : whole_time;
  while (!stopping_) {
    const std::shared_ptr<Compilation> next = Dequeue(queue);
    if (!next || next->vocabulary_ != vocabulary) {
      process.reset();
      vocabulary = next ? next->vocabulary_ : nullptr;
      if (!next) continue;
      process.emplace(vocabulary->text, stopping_);
    }
    const Job job = {next->kind_, next->whitespace_, time, limits_.grammar_memory_bytes};
    auto compiled = Catching([&] { return process->Compile(job, next->source_); });
    if (absl::IsDeadlineExceeded(compiled.status()) && time < whole_time) {
      const absl::Status handed_on = Catching([&] {
        const MutexLock lock(mutex_);
        Enqueue(slow_, next);
      });
      if (handed_on.ok()) continue;
      compiled = handed_on;
    }
    TakeResult(*next, std::move(compiled));
  }
}

void Store::TakeResult(Compilation& compilation, absl::StatusOr<Compiled> compiled) {
  compilation.lasting_ = !absl::IsUnavailable(compiled.status());
  if (!compiled.ok()) return compilation.Finish(compiled.status(), {});
  Registration& vocabulary = *compilation.vocabulary_;
  MemoryBudget::Charge charge;
  absl::StatusOr<Grammar> grammar = Catching([&]() -> absl::StatusOr<Grammar> {
    std::call_once(vocabulary.building, [&] { vocabulary.built.emplace(vocabulary.text); });
    Grammar loaded = {*vocabulary.built, std::move(compiled->table)};
    if (loaded.table.empty()) {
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
