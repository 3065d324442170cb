// Corpora on their way to disk and back. corpus_model_test.cc mixes restarts with everything else.
#include "server/snapshot/snapshots.h"

#include <fstream>
#include <sstream>

#include "server/snapshot/messages.h"
#include "tests/support/corpus_test.h"

namespace draftd::test {
namespace {

namespace fs = std::filesystem;
using ::testing::IsEmpty;

class SnapshotsTest : public CorpusFixture {
 protected:
  // Returns why files were set aside.
  std::vector<absl::Status> Restart() {
    snapshots_ = nullptr;
    Stop();
    std::vector<absl::Status> problems;
    snapshots_ = Snapshots::Open(folder_.path, store(), problems).value();
    return problems;
  }

  std::vector<absl::Status> SaveAndRestart() {
    EXPECT_OK(snapshots_->SaveChanged(/*compact=*/false));
    return Restart();
  }

  fs::path OnlyFile() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::directory_iterator(folder_.path)) {
      if (entry.path().filename() != "lock") paths.push_back(entry.path());
    }
    EXPECT_EQ(paths.size(), 1);
    return paths.at(0);
  }

  // The lines of each corpus, with those of context marked.
  std::map<CorpusName, std::string> Contents() {
    std::map<CorpusName, std::string> contents;
    for (const auto& corpus : store().All()) {
      const CorpusCopy copy = corpus->Copy();
      std::string& bytes = contents[copy.key.full_name()] = copy.key.tokenizer_id;
      for (uint64_t number = copy.text.begin(); number < copy.text.end(); ++number) {
        bytes += std::string(BytesOf(ToStored(copy.text.line(number))));
      }
    }
    return contents;
  }

  StateFolder folder_;
  std::unique_ptr<Snapshots> snapshots_;
};
ON_EVERY_BACKEND(SnapshotsTest);

TEST_P(SnapshotsTest, NamesTokenizersAndContextComeBack) {
  Restart();
  const CorpusKey keys[] = {
      {"c", "t", ""}, {"c", "u", "a"}, {"../c", "", "a"}, {"bc", "", "a"}, {"c", "", "ab"}};
  Token next = 0;
  for (const CorpusKey& key : keys) {
    Apply(
        StepBuilder()
            .Open({.tokens = Counting(next += 1000, 40), .corpus = key, .publish = Publish::kClose})
            .Append(0, 40, Counting(INT32_MAX - 100, 100))
            .Close(0));
  }
  const auto before = Contents();
  EXPECT_THAT(SaveAndRestart(), IsEmpty());
  EXPECT_TRUE(Contents() == before);
}

TEST_P(SnapshotsTest, ManyCorporaAreSavedAppendedToAndRemovedTogether) {
  Restart();
  for (int round = 0; round < 3; ++round) {
    for (Token group = 0; group < 100; ++group) {
      const std::string name = std::to_string(group);
      PublishTo({name}, Counting(group, 50));
      if (group % 3 != round) continue;
      ASSERT_OK(store().Drop(name));
    }
    const auto before = Contents();
    EXPECT_THAT(SaveAndRestart(), IsEmpty());
    EXPECT_TRUE(Contents() == before);
  }
}

TEST_P(SnapshotsTest, ASmallLoadAppendsOnlyItsOwnLines) {
  Restart();
  ASSERT_OK(Add({"c"}, {Counting(0, 100'000)}));
  SaveAndRestart();
  const std::string before = ReadFile(OnlyFile()).value();
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  ASSERT_OK(snapshots_->Save({"", "c"}));
  const std::string after = ReadFile(OnlyFile()).value();
  EXPECT_EQ(after.size(),
            before.size() + 48 + sizeof(StoredOrigin) + sizeof(StoredLine) + sizeof(StoredPlace));
  EXPECT_TRUE(after.substr(48, before.size() - 48) == before.substr(48));
}

TEST_P(SnapshotsTest, AnAppendThatNeverFinishedIsPassedOverWhereverItStopped) {
  Restart();
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  ASSERT_OK(snapshots_->Save({"", "c"}));
  const auto contents = Contents();
  const std::string before = ReadFile(OnlyFile()).value();
  ASSERT_OK(Add({"c"}, {Counting(10, 100)}));
  ASSERT_OK(snapshots_->Save({"", "c"}));
  const std::string appended = ReadFile(OnlyFile()).value().substr(before.size());
  for (const size_t written : {size_t{1}, size_t{16}, size_t{200}, appended.size()}) {
    std::ofstream(OnlyFile()) << before << appended.substr(0, written);
    EXPECT_THAT(Restart(), IsEmpty());
    EXPECT_TRUE(Contents() == contents);
  }
  ASSERT_OK(Add({"c"}, {{7, 8, 9}}));
  EXPECT_THAT(SaveAndRestart(), IsEmpty());
  EXPECT_EQ(DraftFrom("c", {7, 8}), Tokens{9});
  EXPECT_EQ(TokensIn("c"), 64);
}

TEST_P(SnapshotsTest, EvictedTextIsCompactedAwayOnceItIsMostOfTheFile) {
  options_.limits.corpus_bytes = kSmallBytes;
  Restart();
  for (Token first = 0; first < 10'000; first += 100) {
    ASSERT_OK(Add({"c"}, {Counting(first, 100)}));
    ASSERT_OK(snapshots_->Save({"", "c"}));
  }
  const auto contents = Contents();
  Restart();
  EXPECT_TRUE(Contents() == contents);
  EXPECT_GT(fs::file_size(OnlyFile()), 400 * sizeof(StoredLine));
  ASSERT_OK(snapshots_->SaveChanged());
  EXPECT_LT(fs::file_size(OnlyFile()), 50 * sizeof(StoredLine));
  Restart();
  EXPECT_TRUE(Contents() == contents);
}

TEST_P(SnapshotsTest, AFileThatHasGoneIsWrittenAgainWhenItsCorpusChanges) {
  Restart();
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  ASSERT_OK(snapshots_->SaveChanged());
  fs::remove(OnlyFile());
  ASSERT_OK(snapshots_->SaveChanged());
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path), {}), 1);
  ASSERT_OK(Add({"c"}, {{4, 5, 6}}));
  SaveAndRestart();
  EXPECT_EQ(TokensIn("c"), 64);
}

TEST_P(SnapshotsTest, ALowerBoundOrBudgetSetsACorpusAsideWhole) {
  for (size_t* limit : {&options_.limits.corpus_bytes, &options_.limits.memory_bytes}) {
    fs::remove_all(folder_.path);
    Restart();
    ASSERT_OK(Add({"c"}, std::vector(100, Counting(0, 1000))));
    const auto contents = Contents();
    const size_t usual = std::exchange(*limit, 128 << 10);
    EXPECT_EQ(SaveAndRestart().size(), 1);
    const fs::path aside = OnlyFile();
    ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
    ASSERT_OK(snapshots_->SaveChanged());
    fs::rename(aside, fs::path(aside).replace_extension());
    *limit = usual;
    EXPECT_THAT(Restart(), IsEmpty());
    EXPECT_TRUE(Contents() == contents);
  }
}

TEST_P(SnapshotsTest, WhatFittedBeforeARestartFitsAfterIt) {
  options_.limits.memory_bytes = 8 << 20;
  Restart();
  ASSERT_OK(Add({"a"}, {Counting(0, 150'000)}));
  ASSERT_OK(Add({"b"}, {Counting(0, 110'000)}));
  for (Token first = 500'000; first < 500'012; first += 3) {
    EXPECT_THAT(SaveAndRestart(), IsEmpty());
    for (const char* name : {"b", "a"}) {
      ASSERT_OK(Add({name}, {Counting(first, 3)}));
      EXPECT_EQ(DraftFrom(name, Counting(first, 2)), Tokens{first + 2});
    }
  }
  EXPECT_THAT(losses_.Take(), IsEmpty());
}

TEST_P(SnapshotsTest, AnAppendThatFailsLeavesNoTail) {
  Restart();
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  ASSERT_OK(snapshots_->SaveChanged());
  const std::string before = ReadFile(OnlyFile()).value();
  ASSERT_OK(Add({"c"}, {Counting(10, 10'000)}));
  const FullDisk disk(20'000);
  EXPECT_FALSE(snapshots_->SaveChanged().ok());
  EXPECT_EQ(ReadFile(OnlyFile()).value(), before);
}

TEST_P(SnapshotsTest, ADropHoldsOnAFullDiskThoughARequestHasMadeTheCorpusAgain) {
  Restart();
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  ASSERT_OK(snapshots_->SaveChanged());
  ASSERT_OK(store().Drop("c"));
  PublishTo({"c"}, {4, 5, 6});
  const FullDisk disk(0);
  EXPECT_OK(snapshots_->SaveDrop({"", "c"}).status());
  Restart();
  EXPECT_EQ(store().size(), 0);
}

TEST_P(SnapshotsTest, ADropRemovesTheOlderFilesOfItsCorpusThatWereSetAside) {
  const int64_t long_ago = WallTime() - 60'000'000;
  Restart();
  for (const char* name : {"c", "d"}) ASSERT_OK(Add({name}, {Counting(0, 10'000)}));
  options_.limits.corpus_bytes = kSmallBytes;
  EXPECT_EQ(SaveAndRestart().size(), 2);
  EXPECT_FALSE(snapshots_->SaveDrop({"", "c"}, long_ago).value());
  EXPECT_TRUE(snapshots_->SaveDrop({"", "c"}).value());
  EXPECT_FALSE(snapshots_->SaveDrop({"", "c"}).value());
  EXPECT_THAT(OnlyFile(), ::testing::HasSubstr(HashOf({"", "d"})));
  Restart();
  EXPECT_TRUE(snapshots_->SaveDrop({"", "d"}).value());
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path), {}), 1);
}

TEST_P(SnapshotsTest, AfterACrashEvictedTextInTheFilesKeepsNoLoadOut) {
  options_.limits.memory_bytes = 4 << 20;
  Restart();
  ASSERT_OK(Add({"mixed"}, {{1, 2, 3}}));
  for (Token first = 0; first < 100'000; first += 1000) PublishTo({"mixed"}, Counting(first, 1000));
  ASSERT_OK(snapshots_->SaveChanged());
  const RequestId requests = FillWithRequests(4000);
  for (RequestId id = 1000; id < 1000 + requests; ++id) Apply(StepBuilder().Close(id));
  ASSERT_OK(Add({"loaded"}, {Counting(500'000, 120'000)}));
  ASSERT_OK(snapshots_->Save({"", "loaded"}));
  EXPECT_THAT(Restart(), IsEmpty());
  EXPECT_EQ(TokensIn("loaded"), 120'032);
  EXPECT_EQ(store().Copy({"", "mixed"}).value().text.loaded_lines(), 1);
  const auto contents = Contents();
  EXPECT_THAT(SaveAndRestart(), IsEmpty());
  EXPECT_TRUE(Contents() == contents);
}

TEST_P(SnapshotsTest, LoadsStayVisibleWhileARestoredIndexIsReplaced) {
  Restart();
  ASSERT_OK(Add({"c"}, {Counting(0, 500'000)}));
  SaveAndRestart();
  Token first = 1'000'000;
  const auto visible = [&](Token at) {
    return DraftFrom("c", Counting(at, 4), 1) == Tokens{at + 4};
  };
  for (; first < 1'000'100; first += 5) {
    ASSERT_OK(Add({"c"}, {Counting(first, 5)}));
    ASSERT_TRUE(visible(first));
  }
  store().All().at(0)->AwaitBuild();
  for (int batch = 0; batch < 3; ++batch) EXPECT_TRUE(visible(first - 5));
}

TEST_P(SnapshotsTest, AnExportOfAFullCorpusFitsItsBoundAgain) {
  options_.limits.corpus_bytes = size_t{600'000} * kCorpusBytesPerToken;
  PublishTo({"c"}, Counting(0, 700'000));
  const CorpusCopy corpus = store().Copy({"", "c"}).value();
  ASSERT_OK(store().Drop("c"));
  LoadAssembler assembler(store(), kAnyone);
  ASSERT_OK(WriteMessages(corpus, std::bind_front(&LoadAssembler::Take, &assembler)));
  EXPECT_EQ(store().Commit(assembler.load()).value().tokens, 600'000);
  EXPECT_EQ(DraftFrom("c", Counting(699'990, 4), 1), Tokens{699'994});
}

TEST_P(SnapshotsTest, AnyDamageShowsInASnapshotOrAnExport) {
  Restart();
  PublishTo({"c"}, {3, 4});
  ASSERT_OK(snapshots_->SaveChanged());
  PublishTo({"c"}, {5, 6});
  ASSERT_OK(snapshots_->SaveChanged());
  const std::string snapshot = ReadFile(OnlyFile()).value();
  ASSERT_OK(WriteCorpusFile(folder_.path / "export", [&](const CorpusSink& sink) {
    return WriteMessages(store().Copy({"", "c"}).value(), sink);
  }));
  const std::string exported = ReadFile(folder_.path / "export").value();
  const auto commits = [](const std::string& bytes) {
    bool committed = false;
    std::istringstream file(bytes);
    const absl::Status status = ReadCorpus(file, [&](const v1::LoadRequest& message) {
      committed |= message.commit();
      return absl::OkStatus();
    });
    EXPECT_EQ(status.ok(), committed);
    return committed;
  };
  EXPECT_FALSE(commits(exported + '\0'));
  for (const std::string& good : {snapshot, exported}) {
    EXPECT_TRUE(commits(good));
    for (size_t i = 0; i < good.size(); ++i) {
      std::string flipped = good;
      flipped[i] ^= 1;
      EXPECT_FALSE(commits(flipped) || commits(good.substr(0, i))) << i;
    }
  }
}

}  // namespace
}  // namespace draftd::test
