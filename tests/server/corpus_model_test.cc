// Seeded loads, publishing, drops, memory pressure, failed allocations and restarts, against a
// plain model. Text that was acknowledged is there, or it left in the documented order and was
// counted.
#include <deque>
#include <map>
#include <set>

#include "server/snapshot/snapshots.h"
#include "tests/support/corpus_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

struct ModelCorpus {
  bool operator==(const ModelCorpus&) const = default;

  // A separator, the tokens, and separators to the end of the line.
  void Add(const Tokens& tokens) {
    stored.push_back(kSeparator);
    stored.insert(stored.end(), tokens.begin(), tokens.end());
    stored.resize(RoundUp<size_t>(stored.size(), 32), kSeparator);
  }
  void Evict(size_t tokens) {
    stored.erase(stored.begin(),
                 stored.begin() + static_cast<ptrdiff_t>(std::min(tokens, stored.size())));
  }

  std::deque<Token> stored;
  bool loaded = false;
};
using ModelCorpora = std::map<CorpusName, ModelCorpus>;

class CorpusModelTest : public CorpusFixture {
 protected:
  static constexpr size_t kBoundTokens = 16384;
  static inline const CorpusKey kKeys[] = {{"a"}, {"b"}, {"c"}, {"d"}, {"a", "", "other"}};

  void Start() {
    snapshots_ = nullptr;
    Stop();
    faults_.Disarm();
    std::vector<absl::Status> problems;
    snapshots_ = Snapshots::Open(folder_.path, store(), problems).value();
    ASSERT_THAT(problems, ::testing::IsEmpty());
    requests_.clear();
    // A reader for each corpus, opened now since an open may take memory from the corpora.
    for (RequestId id = 0; id < std::size(kKeys); ++id) {
      Apply(StepBuilder().Open({.id = id, .corpus = kKeys[id]}), "readers");
    }
  }

  Tokens Fresh() {
    const int count = random_.Between(6, random_.OneIn(4) ? 9000 : 300);
    return Counting(std::exchange(next_token_, next_token_ + count), count);
  }

  void Load(RequestId which, bool faulty) {
    const CorpusKey& key = kKeys[which];
    std::vector<Tokens> documents(random_.Between(1, 3));
    std::ranges::generate(documents, [&] { return Fresh(); });
    const absl::Status status = Add(key, documents);
    ++outcomes_[status.ok() ? "load" : "refused load"];
    if (!status.ok()) {
      ASSERT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
      ASSERT_THAT(losses_.Take(), ::testing::IsEmpty());
      return;
    }
    ModelCorpus& corpus = model_[key.full_name()];
    corpus.loaded = true;
    for (const Tokens& tokens : documents) corpus.Add(tokens);
    for (const auto& loss : losses_.Take()) ExpectAtTheBound(loss, key);
    Save(key);
    if (faulty) return;
    const Tokens& last = documents.back();
    const StepBuilder step = StepBuilder()
                                 .Truncate(which, 0)
                                 .Append(which, 0, std::span(last).last(5).first(4))
                                 .Draft(which, {1});
    ASSERT_EQ(Apply(step, "readers").tokens, Tokens{last.back()});
  }

  void Publish(const CorpusKey& key) {
    const Tokens tokens = Fresh();
    const auto real = store().Find(key, /*create=*/true).value();
    real->Publish({.tokens = tokens});
    real->AwaitIndexed().IgnoreError();
    ModelCorpus& corpus = model_[key.full_name()];
    const size_t before = corpus.stored.size();
    const auto losses = losses_.Take();
    if (!losses.empty() && losses[0].cause == Loss::kRefused) {
      ++outcomes_["refused passage"];
      ASSERT_EQ(losses.size(), 1);
      ASSERT_EQ(losses[0].tokens, RoundUp<size_t>(1 + tokens.size(), 32));
      return;
    }
    corpus.Add(tokens);
    for (const auto& loss : losses) {
      if (loss.cause == Loss::kBound) return ExpectAtTheBound(loss, key);
      ++outcomes_["turnover"];
      ASSERT_TRUE(loss.corpus == key.full_name() && !corpus.loaded);
      corpus.Evict(loss.tokens);
      ASSERT_GE(corpus.stored.size(), before);
    }
  }

  void ExpectAtTheBound(const LossRecord::Entry& loss, const CorpusKey& key) {
    ++outcomes_["bound"];
    ASSERT_TRUE(loss.cause == Loss::kBound && loss.corpus == key.full_name());
    model_[loss.corpus].Evict(loss.tokens);
    ASSERT_EQ(model_[loss.corpus].stored.size(), kBoundTokens);
  }

  void OpenOrClose() {
    if (!requests_.empty() && random_.OneIn(2)) {
      Apply(StepBuilder().Close(requests_.extract(requests_.begin()).value()));
      return;
    }
    const RequestId id = next_token_++;
    const StepOutput output =
        Send(StepBuilder().Open({.id = id, .tokens = Tokens(random_.Between(1, 14'000))}));
    if (output.errors.empty()) requests_.insert(id);
    // Those that lose text are cut to one size, and no other corpus is left larger than that.
    const auto losses = losses_.Take();
    for (const auto& loss : losses) {
      ASSERT_EQ(loss.cause, Loss::kMemory);
      model_[loss.corpus].Evict(loss.tokens);
    }
    for (const auto& loss : losses) {
      ++outcomes_["eviction"];
      for (const auto& [name, other] : model_) {
        ASSERT_LE(other.stored.size(), model_[loss.corpus].stored.size());
      }
    }
  }

  void Drop(const CorpusKey& key) {
    ASSERT_EQ(store().Drop(key.name, key.tenant).ok(), model_.erase(key.full_name()) == 1);
    Save(key);
  }

  void Save(const CorpusKey& key) {
    ASSERT_OK(snapshots_->Save(key.full_name()));
    saved_.erase(key.full_name());
    if (model_.contains(key.full_name())) saved_[key.full_name()] = model_[key.full_name()];
  }

  ModelCorpora Real() {
    ModelCorpora real;
    size_t bytes = 0;
    for (const auto& corpus : store().All()) {
      const CorpusCopy copy = corpus->Copy();
      ModelCorpus& seen = real[copy.key.full_name()];
      seen.loaded = !copy.version.may_expire;
      for (uint64_t number = copy.text.begin(); number < copy.text.end(); ++number) {
        std::ranges::copy(copy.text.line(number).tokens, std::back_inserter(seen.stored));
      }
      bytes += corpus->info().bytes;
    }
    EXPECT_EQ(bytes, coordinator().GetUsage().corpus_bytes);
    return real;
  }

  void Operate() {
    const RequestId which = random_.Between(0, std::size(kKeys) - 1);
    const bool faulty = random_.OneIn(5);
    // A build that is under way may have been struck already, and the next load would count on it.
    for (const auto& corpus : store().All()) corpus->AwaitBuild();
    faults_.Disarm();
    if (faulty) {
      faults_.Arm(static_cast<Faults::Kind>(random_.Between(0, 2)), random_.Between(0, 2));
    }
    const int kind = random_.Between(0, 99);
    // Nothing is loaded into the first two corpora.
    if (kind < 25 && which >= 2) return Load(which, faulty);
    if (kind < 60) return Publish(kKeys[which]);
    if (kind < 90) return OpenOrClose();
    if (kind < 93) return Drop(kKeys[which]);
    if (kind < 98) {
      ASSERT_OK(snapshots_->SaveChanged(/*compact=*/random_.OneIn(2)));
      saved_ = model_;
    }
    if (kind < 96) return;
    // A clean stop, or else a crash.
    model_ = saved_;
    Start();
    ASSERT_THAT(losses_.Take(), ::testing::IsEmpty());
  }

  RandomText random_{7};
  Token next_token_ = 100;
  ModelCorpora model_;
  ModelCorpora saved_;
  std::set<RequestId> requests_;
  std::map<std::string, int> outcomes_;
  StateFolder folder_;
  std::unique_ptr<Snapshots> snapshots_;
};
ON_EVERY_BACKEND(CorpusModelTest);

TEST_P(CorpusModelTest, TextIsThereOrLeftInOrderAndWasCounted) {
  options_.limits.memory_bytes = 1200 << 10;
  options_.limits.corpus_bytes = kBoundTokens * kCorpusBytesPerToken;
  ASSERT_NO_FATAL_FAILURE(Start());
  for (int round = 0; round < 3000; ++round) {
    ASSERT_NO_FATAL_FAILURE(Operate()) << round;
    ASSERT_TRUE(Real() == model_) << round;
    ASSERT_LE(coordinator().GetUsage().used_bytes, options_.limits.memory_bytes);
  }
  for (const char* outcome :
       {"load", "refused load", "refused passage", "turnover", "bound", "eviction"}) {
    EXPECT_GE(outcomes_[outcome], 10) << outcome;
  }
  EXPECT_GT(losses_.index_failures, 0);
}

}  // namespace
}  // namespace draftd::test
