// A fixture for corpora, with a back end that fails on demand and a record of what was lost.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <numeric>
#include <vector>

#include "kernels/backend/forwarding_backend.h"
#include "tests/support/coordinator_test.h"

namespace draftd::test {

inline Tokens Counting(Token first, size_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Says which of a back end's calls is to run out of memory.
class Faults {
 public:
  enum Kind { kAllocation, kIndexing, kBatch };

  // The call of that kind after the next `skipped`.
  void Arm(Kind kind, int skipped = 0) { countdowns_[kind] = skipped + 1; }
  void Disarm() { std::ranges::fill(countdowns_, 0); }
  bool Strikes(Kind kind) { return countdowns_[kind].fetch_sub(1) == 1; }

 private:
  std::atomic<int64_t> countdowns_[3] = {};
};

// An allocation fails with a status. Indexing and batches throw, as the standard library would.
class FaultyBackend final : public ForwardingBackend, Memory {
 public:
  FaultyBackend(std::unique_ptr<Backend> inner, Faults& faults)
      : ForwardingBackend(std::move(inner)), faults_(faults) {}

  Memory& memory() override { return *this; }
  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    if (faults_.Strikes(Faults::kBatch)) throw std::bad_alloc();
    return ForwardingBackend::Run(steps, on_launched);
  }
  absl::Status BuildIndex(const blend::SourceView& source) override {
    if (faults_.Strikes(Faults::kIndexing)) throw std::bad_alloc();
    return ForwardingBackend::BuildIndex(source);
  }

 private:
  Memory& real() { return ForwardingBackend::memory(); }
  absl::Status MayAllocate() {
    return faults_.Strikes(Faults::kAllocation) ? absl::ResourceExhaustedError("the device is full")
                                                : absl::OkStatus();
  }

  absl::StatusOr<void*> Grow(void* block, size_t old_bytes, size_t bytes) override {
    DRAFTD_RETURN_IF_ERROR(MayAllocate());
    return real().Grow(block, old_bytes, bytes);
  }
  absl::StatusOr<void*> Duplicate(const void* block, size_t bytes) override {
    DRAFTD_RETURN_IF_ERROR(MayAllocate());
    return real().Duplicate(block, bytes);
  }
  absl::StatusOr<void*> Upload(std::span<const std::byte> contents, size_t bytes) override {
    DRAFTD_RETURN_IF_ERROR(MayAllocate());
    return real().Upload(contents, bytes);
  }
  absl::Status Write(void* destination, std::span<const std::byte> contents) override {
    return real().Write(destination, contents);
  }
  void Free(void* block) override { real().Free(block); }

  Faults& faults_;
};

class LossRecord final : public Observer {
 public:
  struct Entry {
    CorpusName corpus;
    Loss cause;
    size_t tokens;
  };

  void OnLoss(const CorpusKey& corpus, Loss cause, size_t tokens) override {
    const std::lock_guard lock(mutex_);
    entries_.push_back({corpus.full_name(), cause, tokens});
  }
  void OnIndexFailure(const CorpusKey& /*corpus*/, const absl::Status& /*cause*/) override {
    ++index_failures;
  }

  std::vector<Entry> Take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(entries_, {});
  }
  size_t Total(Loss cause) {
    const std::lock_guard lock(mutex_);
    size_t total = 0;
    for (const Entry& entry : entries_) total += entry.cause == cause ? entry.tokens : 0;
    return total;
  }

  std::atomic<int> index_failures = 0;

 private:
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

class CorpusFixture : public CoordinatorTest {
 protected:
  // The smallest bound that can be set, which holds 42 lines of 32 tokens.
  static constexpr size_t kSmallBytes = 32 << 10;
  static constexpr size_t kSmallTokens = size_t{42} * 32;

  CorpusFixture() { options_.observer = &losses_; }
  ~CorpusFixture() override { Stop(); }

  std::unique_ptr<Backend> MakeBackend() override {
    return std::make_unique<FaultyBackend>(NewBackend(), faults_);
  }

  CorpusStore& store() { return coordinator().corpora(); }

  absl::Status Add(const CorpusKey& key, const std::vector<Tokens>& documents) {
    DRAFTD_ASSIGN_OR_RETURN(const auto load, store().BeginLoad(key));
    for (const Tokens& tokens : documents) {
      DRAFTD_RETURN_IF_ERROR(load->Add({.tokens = tokens}, kMaxVocabSize));
    }
    return store().Commit(*load).status();
  }

  // As the output of a request that has no prompt.
  void PublishTo(const CorpusKey& key, const Tokens& output) {
    Apply(StepBuilder()
              .Open({.corpus = key, .publish = Publish::kClose})
              .Append(0, 0, output)
              .Close(0));
  }

  // From a new request, in a step that does not wait.
  Tokens DraftFrom(const std::string& corpus, const Tokens& history, int32_t max_draft = 3) {
    const StepOutput output = Send(StepBuilder()
                                       .Open({.id = 99, .tokens = history, .corpus = {corpus}})
                                       .Draft(99, {max_draft})
                                       .Close(99)
                                       .Build("reader"));
    EXPECT_THAT(output.errors, ::testing::IsEmpty());
    return output.tokens;
  }

  uint64_t TokensIn(const std::string& name, const std::string& tenant = "") {
    return store().Copy({tenant, name}).value().text.size() * blend::kLineTokens;
  }

  // Until an open is refused. Returns how many there are.
  RequestId FillWithRequests(size_t prompt_tokens) {
    const Tokens prompt(prompt_tokens);
    RequestId count = 0;
    while (Send(StepBuilder().Open({.id = 1000 + count, .tokens = prompt})).errors.empty()) ++count;
    return count;
  }

  Faults faults_;
  LossRecord losses_;
};

// While it lasts, no file of this process can grow past that size.
class FullDisk {
 public:
  explicit FullDisk(rlim_t file_bytes) {
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    getrlimit(RLIMIT_FSIZE, &usual_);
    const rlimit lowered = {file_bytes, usual_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  ~FullDisk() { setrlimit(RLIMIT_FSIZE, &usual_); }

 private:
  rlimit usual_ = {};
};

// A folder that is removed afterwards.
struct StateFolder {
  ~StateFolder() { std::filesystem::remove_all(path); }
  const std::filesystem::path path =
      ::testing::TempDir() + "draftd-state-" + std::to_string(getpid());
};

}  // namespace draftd::test
