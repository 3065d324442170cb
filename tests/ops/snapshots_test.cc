// Corpora on their way to disk and back.
#include "server/ops/snapshots.h"

#include <unistd.h>

#include <random>
#include <sstream>

#include "base/files.h"
#include "proto/corpus_file.h"
#include "tests/support/engine_test.h"

namespace draftd::test {
namespace {

class SnapshotsTest : public BackendTest {
 protected:
  ~SnapshotsTest() override { std::filesystem::remove_all(folder_); }

  void Restart() {
    snapshots_ = nullptr;
    engine_ = Engine::Create(NewBackend(), options_).value();
    std::vector<absl::Status> problems;
    snapshots_ = ops::Snapshots::Open(folder_, engine_->corpora(), problems).value();
    EXPECT_THAT(problems, ::testing::IsEmpty());
  }

  void Publish(const CorpusKey& key, const Tokens& prompt, const Tokens& output) {
    StepBuilder builder;
    builder.Open({.id = 1, .tokens = prompt, .corpus = key, .publish = Publish::kClose});
    StepInput step =
        builder.Append(1, static_cast<int32_t>(prompt.size()), output).Close(1).Build("test");
    step.wait = true;
    StepOutput reply;
    ASSERT_OK(engine_->Step(step, reply));
    ASSERT_THAT(reply.errors, ::testing::IsEmpty());
  }

  // Of every corpus: its key, whether it may expire, and the tokens that can be drafted.
  using Contents = std::map<CorpusName, std::tuple<std::string, bool, Tokens>>;
  Contents Read() const {
    Contents contents;
    for (const auto& [name, version] : engine_->corpora().Versions()) {
      const CorpusImage image = engine_->corpora().Image(name).value();
      Tokens tokens;
      for (uint64_t number = image.text.begin(); number < image.text.end(); ++number) {
        const blend::Line& line = image.text.line(number);
        if (line.tag != blend::kContextTag) {
          std::ranges::remove_copy(line.tokens, std::back_inserter(tokens), kSeparator);
        }
      }
      contents[name] = {image.key.tokenizer_id, image.may_expire, tokens};
    }
    return contents;
  }

  const std::filesystem::path folder_ =
      ::testing::TempDir() + "draftd-state-" + std::to_string(getpid());
  EngineOptions options_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<ops::Snapshots> snapshots_;
};
ON_EVERY_BACKEND(SnapshotsTest);

TEST_P(SnapshotsTest, RandomCorporaComeBackAsTheyWereSaved) {
  std::mt19937 random(1);
  const auto some = [&](size_t count) {
    Tokens tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random() >> 1);
    return tokens;
  };
  const CorpusKey keys[] = {
      {"c", "t", ""}, {"c", "u", "a"}, {"../c", "", "a"}, {"bc", "", "a"}, {"c", "", "ab"}};
  Restart();
  Publish(keys[0], some(3), some(600'000));
  for (int round = 1; round <= 200; ++round) {
    const CorpusKey& key = keys[random() % std::size(keys)];
    if (const unsigned kind = random() % 12; kind == 0 && round > 20) {
      engine_->corpora().Drop(key.name, key.tenant).IgnoreError();
    } else if (kind == 1) {
      const auto load = engine_->corpora().BeginLoad(key).value();
      ASSERT_OK(load->Add({.tokens = some(random() % 100)}, kMaxVocabSize));
      ASSERT_OK(load->Commit().status());
      ASSERT_OK(snapshots_->Save({key.tenant, key.name}));
    } else {
      Publish(key, some(random() % 40), some(random() % 100));
    }
    if (round % 10 != 0) continue;
    ASSERT_OK(snapshots_->SaveChanged());
    const Contents saved = Read();
    if (round % 20 == 0) Restart();
    ASSERT_TRUE(Read() == saved) << round;
  }
}

TEST_P(SnapshotsTest, ACorpusThatIsAllTheEndOfOnePassageStillFits) {
  options_.limits.corpus_bytes = 32 << 10;
  Restart();
  Publish({"c"}, {1}, Tokens(64 * 32, 7));
  const uint64_t tokens = engine_->corpora().List().at(0).tokens;
  ASSERT_OK(snapshots_->SaveChanged());
  Restart();
  EXPECT_EQ(engine_->corpora().List().at(0).tokens, tokens);
}

TEST_P(SnapshotsTest, AnUnchangedCorpusIsNotWrittenAgainAndAnyDamageShows) {
  Restart();
  Publish({"c"}, {1, 2}, {3, 4});
  ASSERT_OK(snapshots_->SaveChanged());
  std::filesystem::path path;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() == ".corpus") path = entry.path();
  }
  const std::string good = ReadFile(path).value();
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
  EXPECT_TRUE(commits(good));
  EXPECT_FALSE(commits(good + '\0'));
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    EXPECT_FALSE(commits(flipped) || commits(good.substr(0, i))) << i;
  }
  std::filesystem::remove(path);
  ASSERT_OK(snapshots_->SaveChanged());
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace draftd::test
