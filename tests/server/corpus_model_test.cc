// Seeded loads, publishing, drops, memory pressure, failed allocations, a full disk and restarts,
// against a plain model. Loaded text leaves only by a drop, or for a later load at the bound. Other
// text is there, or it left in the documented order and was counted.
#include <deque>
#include <map>
#include <set>

#include "server/snapshot/messages.h"
#include "server/snapshot/snapshots.h"
#include "tests/support/corpus_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

// A separator, the tokens, and separators to the end of the line.
void AddPassage(const Tokens& tokens, std::deque<Token>& stored) {
  stored.push_back(kSeparator);
  stored.insert(stored.end(), tokens.begin(), tokens.end());
  stored.resize(RoundUp<size_t>(stored.size(), 32), kSeparator);
}

struct ModelCorpus {
  bool operator==(const ModelCorpus& other) const {
    return loaded == other.loaded && published == other.published;
  }

  size_t size() const { return loaded.size() + published.size(); }
  void EvictPublished(size_t tokens) {
    ASSERT_LE(tokens, published.size());
    published.erase(published.begin(), published.begin() + static_cast<ptrdiff_t>(tokens));
  }
  void KeepLoaded(size_t tokens) {
    loaded.erase(loaded.begin(), loaded.end() - static_cast<ptrdiff_t>(tokens));
    times.erase(times.begin(), times.end() - static_cast<ptrdiff_t>(tokens));
  }

  std::deque<Token> loaded;
  std::deque<int64_t> times;  // Of each loaded token's load.
  std::deque<Token> published;
  int64_t made = 0;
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
    // After a crash, the files may hold more published text than fits.
    for (const auto& loss : losses_.Take()) model_[loss.corpus].EvictPublished(loss.tokens);
    const auto set_aside = [&](const auto& entry) {
      return entry.second.loaded.empty() && !store().Get(entry.first);
    };
    ASSERT_EQ(std::erase_if(model_, set_aside), problems.size());
    std::erase_if(saved_, set_aside);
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
    ModelCorpus& corpus = Made(key);
    for (const Tokens& tokens : documents) AddPassage(tokens, corpus.loaded);
    corpus.times.resize(corpus.loaded.size(), times_.back());
    for (const auto& loss : losses_.Take()) {
      ASSERT_TRUE(loss.cause == Loss::kBound && loss.corpus == key.full_name());
      ASSERT_EQ(corpus.size() - loss.tokens, kBoundTokens);
      ++outcomes_[loss.tokens > corpus.published.size() ? "load for load" : "load for passages"];
      corpus.EvictPublished(std::min(loss.tokens, corpus.published.size()));
      corpus.KeepLoaded(kBoundTokens - corpus.published.size());
    }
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
    ModelCorpus& corpus = Made(key);
    const size_t before = corpus.size();
    const auto losses = losses_.Take();
    if (!losses.empty() && losses[0].cause == Loss::kRefused) {
      ++outcomes_["refused passage"];
      ASSERT_EQ(losses.size(), 1);
      ASSERT_EQ(losses[0].tokens, RoundUp<size_t>(1 + tokens.size(), 32));
      return;
    }
    AddPassage(tokens, corpus.published);
    for (const auto& loss : losses) {
      ++outcomes_[corpus.loaded.empty() ? "turnover" : "turnover beside a load"];
      ASSERT_EQ(loss.corpus, key.full_name());
      corpus.EvictPublished(loss.tokens);
      ASSERT_GE(corpus.size(), before);
      ASSERT_EQ(loss.cause == Loss::kBound, corpus.size() == kBoundTokens);
    }
  }

  ModelCorpus& Made(const CorpusKey& key) {
    return model_.try_emplace(key.full_name(), ModelCorpus{.made = times_.back()}).first->second;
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
    // Those that lose text keep the same amount of published text, and no other is left with more.
    const auto losses = losses_.Take();
    for (const auto& loss : losses) {
      ASSERT_EQ(loss.cause, Loss::kMemory);
      model_[loss.corpus].EvictPublished(loss.tokens);
    }
    for (const auto& loss : losses) {
      ++outcomes_["eviction"];
      for (const auto& [name, other] : model_) {
        ASSERT_LE(other.published.size(), model_[loss.corpus].published.size());
      }
    }
  }

  void Drop(const CorpusKey& key) {
    ASSERT_EQ(store().Drop(key.name, key.tenant).ok(), model_.erase(key.full_name()) == 1);
    // A request may make it again before the drop is saved.
    if (random_.OneIn(2)) Publish(key);
    SaveDrop(key);
  }

  // One that was made a while ago, as a broker would bring it.
  void DropLate(const CorpusKey& key) {
    const int64_t time = times_.end()[-random_.Between(1, std::min<int>(100, std::ssize(times_)))];
    const auto found = model_.find(key.full_name());
    const bool older = found != model_.end() && found->second.made < time;
    ASSERT_EQ(store().DropBefore(key.full_name(), time), older);
    if (!older) return;
    ModelCorpus& corpus = found->second;
    corpus.published.clear();
    corpus.KeepLoaded(corpus.times.end() - std::ranges::lower_bound(corpus.times, time));
    if (corpus.loaded.empty()) {
      model_.erase(found);
    } else {
      ++outcomes_["spared load"];
      corpus.made = corpus.times.front();
    }
    SaveDrop(key);
  }

  // Now and then the disk is full.
  std::optional<FullDisk> SomeDisk() {
    if (!random_.OneIn(4)) return std::nullopt;
    return std::make_optional<FullDisk>(random_.Between(100, 40'000));
  }

  void Save(const CorpusKey& key) {
    const auto disk = SomeDisk();
    if (!snapshots_->Save(key.full_name()).ok()) {
      ++outcomes_["full disk"];
      ASSERT_TRUE(disk.has_value());
    } else if (model_.contains(key.full_name())) {
      saved_[key.full_name()] = model_[key.full_name()];
    }
  }

  void SaveDrop(const CorpusKey& key) {
    {
      const auto disk = SomeDisk();
      ASSERT_OK(snapshots_->SaveDrop(key.full_name()).status());
    }
    saved_.erase(key.full_name());
    if (std::filesystem::exists(folder_.path / (HashOf(key.full_name()) + ".corpus"))) {
      saved_[key.full_name()] = model_.at(key.full_name());
    }
  }

  ModelCorpora Real() {
    ModelCorpora real;
    size_t bytes = 0;
    for (const auto& corpus : store().All()) {
      const CorpusText text = corpus->Copy().text;
      ModelCorpus& seen = real[corpus->key().full_name()];
      for (uint64_t number = text.begin(); number < text.end(); ++number) {
        const bool loaded = std::ranges::any_of(text.loads(), [&](const LoadedLines& load) {
          return load.begin <= number && number < load.end;
        });
        std::ranges::copy(text.line(number).tokens,
                          std::back_inserter(loaded ? seen.loaded : seen.published));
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
    // Later than all that has happened so far.
    const int64_t last = WallTime();
    for (times_.push_back(last); times_.back() == last;) times_.back() = WallTime();
    const int kind = random_.Between(0, 99);
    // Nothing is loaded into the first two corpora.
    if (kind < 15 && which >= 2) return Load(which, faulty);
    if (kind < 65) return Publish(kKeys[which]);
    if (kind < 88) return OpenOrClose();
    if (kind < 91) return DropLate(kKeys[which]);
    if (kind < 93) return Drop(kKeys[which]);
    if (kind < 98) {
      ASSERT_OK(snapshots_->SaveChanged(/*compact=*/random_.OneIn(2)));
      saved_ = model_;
    }
    if (kind < 96) return;
    // A clean stop, or else a crash.
    model_ = saved_;
    Start();
  }

  RandomText random_{7};
  Token next_token_ = 100;
  std::vector<int64_t> times_;  // When each operation began.
  ModelCorpora model_;
  ModelCorpora saved_;
  std::set<RequestId> requests_;
  std::map<std::string, int> outcomes_;
  StateFolder folder_;
  std::unique_ptr<Snapshots> snapshots_;
};
ON_EVERY_BACKEND(CorpusModelTest);

TEST_P(CorpusModelTest, LoadsLastAndOtherTextLeavesInOrderAndIsCounted) {
  options_.limits.corpus_bytes = kBoundTokens * kCorpusBytesPerToken;
  // Memory is short in the first half, and the bound is what counts in the second.
  for (const size_t memory : {1200 << 10, 4000 << 10}) {
    options_.limits.memory_bytes = memory;
    model_ = saved_;
    ASSERT_NO_FATAL_FAILURE(Start());
    for (int round = 0; round < 2500; ++round) {
      ASSERT_NO_FATAL_FAILURE(Operate()) << round;
      ASSERT_TRUE(Real() == model_) << round;
      ASSERT_LE(coordinator().GetUsage().used_bytes, memory);
    }
  }
  for (const char* outcome :
       {"load", "refused load", "load for load", "load for passages", "spared load", "full disk",
        "refused passage", "turnover", "turnover beside a load", "eviction"}) {
    EXPECT_GE(outcomes_[outcome], 10) << outcome;
  }
  EXPECT_GT(losses_.index_failures, 0);
}

}  // namespace
}  // namespace draftd::test
