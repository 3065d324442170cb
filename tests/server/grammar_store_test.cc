// Which grammars are compiled, in what order, and by which processes.
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "server/grammar/store.h"
#include "tests/support/backend_test.h"

namespace draftd::test {
namespace {

class GrammarStoreTest : public ::testing::Test {
 protected:
  using Held = std::shared_ptr<const grammar::Compilation>;

  void Start(std::chrono::seconds time) { store_.emplace(Limits{.grammar_time = time}); }

  Held Ask(const std::string& tenant, const std::string& source,
           GrammarKind kind = GrammarKind::kRegex) {
    EXPECT_OK(store_->Register(tenant, {"v", {}, 4, lengths_, text_, ends_}, budget_));
    return store_->Compile(tenant, {kind, source, {}, "v"}, budget_).value();
  }

  // Each takes minutes, since it can parse the long token in so many ways. It needs little memory,
  // or else a fast core would reach the limit on that, and finish it.
  std::vector<Held> AskSlow(const std::string& tenant, int count) {
    std::vector<Held> held(count);
    for (int i = 0; i < count; ++i) {
      const std::string source = absl::StrCat(
          R"(root ::= root root root root | root root root | root root | "a" | "x)", i, "\"");
      held[i] = Ask(tenant, source, GrammarKind::kEbnf);
    }
    return held;
  }

  static void ExpectCompiled(const Held& held) {
    held->Await(std::chrono::steady_clock::now() + std::chrono::minutes(2));
    ASSERT_TRUE(held->done());
    EXPECT_OK(held->result().status());
  }

  static int64_t CountDone(const std::vector<Held>& all) {
    return std::ranges::count_if(all, &grammar::Compilation::done);
  }

  static std::set<pid_t> Compilers() {
    std::set<pid_t> ids;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream children(task.path() / "children");
      ids.insert(std::istream_iterator<pid_t>(children), {});
    }
    return ids;
  }

  static void WaitFor(absl::FunctionRef<bool()> condition) {
    while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }

  static constexpr int kLongToken = 1000;
  const std::vector<int32_t> lengths_ = {0, 1, 1, kLongToken};
  const std::string text_ = "ax" + std::string(kLongToken, 'a');
  const Tokens ends_ = {0};
  MemoryBudget budget_{size_t{1} << 30};
  std::optional<grammar::Store> store_;
};

TEST_F(GrammarStoreTest, GrammarsThatNobodyHoldsAreNotCompiledAndTheirMemoryIsFreed) {
  Start(std::chrono::hours(1));
  const Held first = Ask("a", "a");
  ExpectCompiled(first);
  const size_t used = budget_.used_bytes();
  // More than a tenant may have waiting, if they were all kept.
  for (int round = 0; round < 5; ++round) AskSlow("a", 1000);
  WaitFor([&] { return budget_.used_bytes() == used; });
  ExpectCompiled(Ask("a", "ax"));
}

TEST_F(GrammarStoreTest, AGrammarIsGivenUpOnlyWhenItsLastHolderHasGone) {
  Start(std::chrono::hours(1));
  std::vector<Held> first = AskSlow("a", 1);
  std::vector<Held> second = AskSlow("a", 1);
  ASSERT_EQ(first, second);
  first.clear();
  // When this is done, the other has had its second, and has gone on to the slow queue.
  ExpectCompiled(Ask("a", "a"));
  ASSERT_FALSE(second[0]->done()) << second[0]->result().status();
  const size_t used = budget_.used_bytes();
  second.clear();
  WaitFor([&] { return budget_.used_bytes() < used; });
}

TEST_F(GrammarStoreTest, AGrammarThatIsAskedForAgainAfterItWasGivenUpIsCompiled) {
  Start(std::chrono::seconds(10));
  for (int i = 0; i < 50; ++i) {
    const std::string regex = absl::StrCat("a{", i + 1, "}");
    for (int again = 0; again < i; ++again) Ask("a", regex);
    ExpectCompiled(Ask("a", regex));
  }
}

TEST_F(GrammarStoreTest, OneTenantsSlowGrammarsDoNotHoldUpAnothersQuickOnes) {
  Start(std::chrono::seconds(1));
  const std::vector<Held> slow = AskSlow("a", 40);
  for (int i = 1; i <= 40; ++i) ExpectCompiled(Ask("b", absl::StrCat("a{", i, "}")));
  EXPECT_LT(CountDone(slow), 20);
}

TEST_F(GrammarStoreTest, TenantsInTurnEachKeepAProcessOfTheirOwn) {
  Start(std::chrono::seconds(10));
  std::set<pid_t> before;
  for (int round = 1; round <= 5; ++round) {
    for (const char* tenant : {"a", "b", "c"}) {
      ExpectCompiled(Ask(tenant, absl::StrCat("a{", round, "}")));
    }
    ASSERT_EQ(Compilers().size(), 3);
    if (round == 1) before = Compilers();
    EXPECT_EQ(Compilers(), before);
  }
  for (int i = 0; i < 20; ++i) ExpectCompiled(Ask(std::to_string(i), "a"));
  WaitFor([] { return Compilers().size() == 16; });
}

TEST(FairQueueTest, TenantsShareByTimeAndEachHoldsOneThreadAtMost) {
  grammar::FairQueue<std::string> queue;
  for (const char* tenant : {"a", "a", "a", "b", "b", "b", "b", "b", "b"}) {
    queue.Add(tenant, std::make_shared<std::string>(tenant));
  }
  std::string order;
  while (const auto tenant = queue.Take()) {
    order += *tenant;
    queue.Finish(*tenant, std::chrono::seconds(*tenant == "a" ? 5 : 2));
  }
  EXPECT_EQ(order, "abbbabbab");
  for (int i = 0; i < 2; ++i) queue.Add("a", std::make_shared<std::string>("a"));
  EXPECT_NE(queue.Take(), nullptr);
  EXPECT_EQ(queue.Take(), nullptr);
}

}  // namespace
}  // namespace draftd::test
