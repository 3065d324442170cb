// What an earlier release left on a broker and in its backlog still opens. The files in tests/data
// must never be made again. Each load is of the tokens 81 to 120, and all are of the tenant "a".
#include <filesystem>
#include <numeric>

#include "base/files.h"
#include "server/fleet/change.h"
#include "tests/support/backend_test.h"

namespace draftd::test {
namespace {

std::string StoredPath(const std::string& name) { return DRAFTD_TEST_DATA "/" + name; }

absl::StatusOr<fleet::Message> StoredMessage(const std::string& name, const std::string& corpus) {
  return fleet::Parse(ReadFile(StoredPath("broker-v1/" + name)).value(), {"a", corpus});
}

TEST(StoredFormatsTest, TheBrokersMessagesOpen) {
  const auto load = StoredMessage("load.message", "c");
  ASSERT_OK(load.status());
  EXPECT_EQ(load->tokenizer_id(), "t");
  Tokens text;
  for (const blend::Line& line : fleet::LinesIn(*load)) {
    text.insert(text.end(), std::begin(line.tokens), std::end(line.tokens));
  }
  std::erase(text, kSeparator);
  Tokens loaded(40);
  std::iota(loaded.begin(), loaded.end(), 81);
  EXPECT_EQ(text, loaded);

  const auto drop = StoredMessage("drop.message", "gone");
  ASSERT_OK(drop.status());
  EXPECT_TRUE(drop->drop());
}

TEST(StoredFormatsTest, TheBacklogOpensWhole) {
  for (const bool drop : {false, true}) {
    const std::string path = StoredPath(drop ? "backlog-v1/drop.change" : "backlog-v1/load.change");
    auto change = fleet::Change::Read(path);
    ASSERT_OK(change.status());
    EXPECT_EQ(change->header().name(), "c");
    EXPECT_EQ(change->header().drop(), drop);
    EXPECT_EQ(change->tokens(), drop ? 0 : 64);
    // Moving it reads every message, as sending it would.
    const std::string copy = ::testing::TempDir() + std::to_string(getpid()) + ".change";
    ASSERT_OK(change->MoveTo(copy));
    EXPECT_EQ(ReadFile(copy).value(), ReadFile(path).value());
    std::filesystem::remove(copy);
  }
}

}  // namespace
}  // namespace draftd::test
