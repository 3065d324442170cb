#include <fstream>

#include "client/trace/replay.h"
#include "client/trace/suffix_rule.h"
#include "tests/support/backend_test.h"

namespace draftd::trace {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string FileWith(const std::string& contents) {
  std::string path = ::testing::TempDir() + "draftd-" +
                     ::testing::UnitTest::GetInstance()->current_test_info()->name();
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

TEST(SuffixRuleTest, FullPoolLosesItsOldestResponse) {
  SuffixRule rule(/*max_draft=*/3, /*pool_tokens=*/1000);
  rule.Finish(Tokens{1, 2, 3, 4, 5}, 0);
  rule.Finish(Tokens{6, 7, 8, 9}, 0);
  rule.Finish(Tokens(987, 0), 0);
  EXPECT_THAT(rule.Draft(Tokens{1, 2}), ElementsAre(3, 4, 5));
  rule.Finish(Tokens{10, 11, 12}, 0);
  EXPECT_THAT(rule.Draft(Tokens{1, 2}), ElementsAre(2, 2, 2));
  EXPECT_THAT(rule.Draft(Tokens{6, 7}), ElementsAre(8, 9, 7));
  EXPECT_THAT(rule.Draft(Tokens{10, 11}), ElementsAre(12, 11, 11));
}

TEST(SuffixRuleTest, ResponseLongerThanThePoolKeepsItsEnd) {
  SuffixRule rule(/*max_draft=*/2, /*pool_tokens=*/1000);
  Tokens history = {1, 2, 3, 4, 5, 6, 7, 8};
  history.resize(1003);
  rule.Finish(history, 1);
  EXPECT_THAT(rule.Draft(Tokens{3, 4}), ElementsAre(4, 4));
  EXPECT_THAT(rule.Draft(Tokens{5, 6}), ElementsAre(7, 8));
}

TEST(TokenFilesTest, TraceReadsAsPeopleSaveIt) {
  const auto trace = ReadTrace(FileWith(
      "\xEF\xBB\xBF{\"prompt\": [], \"response\": [2147483647], \"model\": {\"x\": 1}}\r\n\r\n  \n"
      "{\"id\": 7, \"group\": 3, \"response\": [3], \"prompt\": [1, 2]}"));
  ASSERT_OK(trace.status());
  ASSERT_EQ(trace->size(), 2);
  EXPECT_EQ(trace->at(0).response, Tokens{2147483647});
  EXPECT_EQ(trace->at(1).prompt, (Tokens{1, 2}));
  EXPECT_EQ(trace->at(1).place.number, 4);
}

TEST(TokenFilesTest, MalformedTraceNamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": [1], "resp)", "not valid JSON"},
      {"[1, 2]", "not a JSON object"},
      {R"({"prompt": [1]})", "\"response\" is missing"},
      {R"({"prompt": "text", "response": [1]})", "\"prompt\" is not an array"},
      {R"({"prompt": [1, -1], "response": [1]})", "prompt[1] is not a token id"},
      {R"({"prompt": [1.5], "response": [1]})", "prompt[0] is not a token id"},
      {R"({"prompt": [], "response": [2147483648]})", "response[0] is not a token id"},
      {R"({"prompt": [1], "response": []})", "\"response\" is empty"},
      {R"({"prompt": [1], "response": [1], "group": []})", "\"group\" is not"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT(
        ReadTrace(FileWith("{\"prompt\": [], \"response\": [1]}\n" + line)).status().ToString(),
        HasSubstr("line 2: " + cause));
  }
  EXPECT_THAT(ReadTrace(FileWith("\n")).status().ToString(), HasSubstr("holds no requests"));
  EXPECT_THAT(ReadTrace("/no/such/file").status().ToString(), HasSubstr("No such file"));
  EXPECT_THAT(ReadTrace("/").status().ToString(), HasSubstr("Is a directory"));
}

TEST(TokenFilesTest, TokensAreApartByCommasOrWhiteSpace) {
  EXPECT_EQ(ReadTokensFile(FileWith("\xEF\xBB\xBF"
                                    "1, 2\t3,\r\n\r\n010 5\n"))
                .value(),
            (Tokens{1, 2, 3, 10, 5}));
  for (const char* bad : {"1,x", "1,-2", "1 2147483648", "1,2.0"}) {
    EXPECT_THAT(ParseTokens(bad).status().ToString(), HasSubstr("item 2"));
  }
}

TEST(ReplayTest, CountsAcceptedTokensAndOneMoreButNeverPassesTheEnd) {
  const std::vector<Recording> trace = {{.prompt = {9}, .response = {1, 2, 3, 4, 5, 6}}};
  Replay replay(trace, 1);
  const ReplayStep* step = replay.Next();
  EXPECT_THAT(step->opens, ElementsAre(0));
  EXPECT_THAT(step->appends[0].tokens, ElementsAre(1));
  EXPECT_THAT(replay.Verify(0, Tokens{2, 7, 4}, {}), ElementsAre(0));

  step = replay.Next();
  EXPECT_EQ(step->appends[0].offset, 2);
  EXPECT_THAT(step->appends[0].tokens, ElementsAre(2, 3));
  EXPECT_THAT(replay.Verify(0, Tokens{8, 4, 5, 5, 6, 7}, Tokens{-1, -1, 0, 1, 3, 4}),
              ElementsAre(1, 3, 4));

  EXPECT_THAT(replay.Next()->closes, ElementsAre(0));
  EXPECT_EQ(replay.Next(), nullptr);
  EXPECT_EQ(replay.counts().tokens, 5);
  EXPECT_EQ(replay.counts().steps, 2);
  EXPECT_EQ(replay.counts().drafted, 9);
  EXPECT_DOUBLE_EQ(replay.counts().SpeedUp(1.0 / 3), 1);
}

TEST(ReplayTest, LaterTurnsWaitAndSamplesRunTogether) {
  const std::vector<Recording> trace = {{.group = "a", .prompt = {1}, .response = {2}},
                                        {.group = "a", .prompt = {1, 2, 3}, .response = {4}},
                                        {.group = "a", .prompt = {1, 2, 3, 4}, .response = {5}},
                                        {.group = "a", .prompt = {1}, .response = {6}},
                                        {.group = "b", .prompt = {1, 2, 3}, .response = {4}}};
  Replay replay(trace, 8);
  EXPECT_THAT(replay.Next()->opens, ElementsAre(0, 3, 4));
  EXPECT_THAT(replay.Next()->opens, ElementsAre(1));
  EXPECT_THAT(replay.Next()->opens, ElementsAre(2));
  EXPECT_EQ(replay.Next(), nullptr);
}

}  // namespace
}  // namespace draftd::trace
