#include "kernels/automaton/automaton.h"

#include <map>
#include <numeric>
#include <set>

#include "kernels/automaton/step.h"
#include "tests/support/kernel_test.h"
#include "tests/support/random_text.h"
#include "tests/support/reference.h"
#include "tests/support/simulated_block.h"

namespace draftd::automaton {
namespace {

using test::Tokens;

constexpr uint32_t kSeed = 77;

// An automaton built in host memory, as a graph that a test can walk.
class Graph {
 public:
  explicit Graph(Tokens text) : text_(std::move(text)) {
    automaton_ = Automaton::Build({&HostMemory(), &budget_}, kSeed, text_).value();
    text_.push_back(kSeparator);  // So that the last state can be loaded.
    std::vector<StateId> pending = {kRoot};
    while (!pending.empty()) {
      const StateId id = pending.back();
      pending.pop_back();
      if (edges.contains(id)) continue;
      for (const auto& [token, target] : edges[id] = EdgesOf(id)) pending.push_back(target);
    }
  }

  State state(StateId id) const { return LoadState(automaton_->view(), text_.data(), id); }
  size_t bytes() const { return automaton_->bytes(); }

  std::map<StateId, std::map<Token, StateId>> edges;

 private:
  std::map<Token, StateId> EdgesOf(StateId id) const {
    const State loaded = state(id);
    std::vector<Edge> all(loaded.edges, loaded.edges + kInlineEdges);
    const Edge* slots = SlotsOf(automaton_->view(), loaded.table);
    all.insert(all.end(), slots, slots + loaded.table.slots());
    std::map<Token, StateId> found;
    for (const Edge& edge : all) {
      if (edge.target == kRoot || edge.token == kSeparator) continue;
      EXPECT_TRUE(found.emplace(edge.token, edge.target).second) << "an edge is stored twice";
    }
    return found;
  }

  Tokens text_;
  MemoryBudget budget_{size_t{1} << 30};
  std::unique_ptr<Automaton> automaton_;
};

TEST(AutomatonGraphTest, SpellsExactlyTheSubstringsAndKnowsTheirFirstEnds) {
  test::RandomText random(3);
  for (const int vocab : {1, 2, 3, 10, 200}) {
    const Tokens text = random.Next({}, 200, vocab);
    const Graph graph(text);
    std::set<Tokens> substrings;
    for (auto begin = text.begin(); begin != text.end(); ++begin) {
      StateId id = kRoot;
      for (auto end = begin + 1; end <= text.end(); ++end) {
        id = graph.edges.at(id).at(end[-1]);
        if (substrings.emplace(begin, end).second) {
          ASSERT_EQ(graph.state(id).first_end, end - text.begin());
        }
      }
    }
    size_t spelled = 0;
    for (const auto& [id, edges] : graph.edges) {
      if (id != kRoot) spelled += graph.state(id).length - graph.state(graph.state(id).link).length;
    }
    EXPECT_EQ(spelled, substrings.size());
  }
}

TEST(AutomatonGraphTest, StaysLinearOnDegenerateText) {
  constexpr size_t kLength = 131072;
  std::map<std::string, Tokens> texts;
  texts["all equal"].assign(kLength, 5);
  texts["all distinct"].resize(kLength);
  std::iota(texts["all distinct"].begin(), texts["all distinct"].end(), 0);
  texts["one, then all equal"].assign(kLength, 2);
  texts["one, then all equal"][0] = 1;
  test::RandomText random(4);
  for (size_t i = 0; i < kLength; ++i) texts["two ids"].push_back(random.Between(0, 1));

  for (const auto& [name, text] : texts) {
    const Graph graph(text);
    size_t edges = 0;
    for (const auto& state : graph.edges) edges += state.second.size();
    EXPECT_LE(graph.edges.size(), 2 * kLength) << name;
    EXPECT_LE(edges, 3 * kLength) << name;
    EXPECT_LE(graph.bytes(), 128 * kLength) << name;
  }
}

TEST(AutomatonGraphTest, StoppingAfterEveryUnitOfFuelBuildsTheSameBytes) {
  test::RandomText random(5);
  const Tokens text = random.Next({}, 6000, 3000);
  const auto length = static_cast<int32_t>(text.size());
  const auto build = [&](int64_t fuel, uint32_t cells_at_a_time) {
    std::vector<PrefixState> prefixes(text.size() + 1);
    std::vector<Cell> cells(4 * text.size());
    View view = {prefixes.data(), cells.data(), 0, kSeed};
    Progress progress;
    for (bool done = false; !done;) {
      if (progress.wanted_cells > 0) view.cell_capacity += cells_at_a_time;
      Extender<SingleLane> extender(view, text.data(), progress, fuel);
      done = extender.ExtendTo(length);
      MakeCopy<SoloTeam>(view, extender.large_copy());
      progress = extender.progress();
    }
    return std::string(reinterpret_cast<const char*>(cells.data()), cells.size() * sizeof(Cell)) +
           std::string(reinterpret_cast<const char*>(prefixes.data()),
                       prefixes.size() * sizeof(PrefixState));
  };
  // Two units, because a copy that goes on first visits its state again.
  EXPECT_TRUE(build(2, 1) == build(1 << 30, 4 * length));
}

TEST(AutomatonGraphTest, BlockOfThreadsBuildsTheSameBytesInAnyOrder) {
  if (!test::kCanSimulateBlocks) GTEST_SKIP() << "a sanitizer is on";
  using Block = test::SimulatedBlock<Step::kWarps>;
  test::RandomText random(7);
  std::mt19937 order(8);
  // Its last tokens clone a state with a table of several units.
  Tokens text;
  for (Token other = 10; other < 700; ++other) text.insert(text.end(), {0, 1, other});
  const auto built = static_cast<int32_t>(text.size());
  text.insert(text.end(), {2, 1, 500});
  std::ranges::copy(random.Next(text, 90, 20), std::back_inserter(text));

  const auto build = [&](const auto& run) {
    Tokens stored = text;
    std::vector<PrefixState> prefixes(text.size() + 1);
    std::vector<Cell> cells(4 * text.size());
    Row row = {.text = stored.data(),
               .length = built,
               .index = IndexKind::kAutomaton,
               .automaton = {prefixes.data(), cells.data(), uint32_t(cells.size()), kSeed}};
    Outcome outcome;
    const BatchView batch = {.rows = &row, .outcomes = &outcome, .payload = text.data()};
    TableCopy copy;
    while (outcome.automaton.indexed < built) Step::Run<SoloTeam>(batch, 0, copy);
    while (row.length < std::ssize(text)) {
      row.payload_begin = row.stored = row.length;
      row.length += 3;
      run(batch, copy);
    }
    EXPECT_EQ(outcome.automaton.indexed, text.size());
    return std::string(reinterpret_cast<const char*>(cells.data()), cells.size() * sizeof(Cell));
  };
  const auto alone = [](const BatchView& batch, TableCopy& copy) {
    Step::Run<SoloTeam>(batch, 0, copy);
  };
  const auto together = [&](const BatchView& batch, TableCopy& copy) {
    EXPECT_TRUE(Block::Run(order, [&] { Step::Run<Block>(batch, 0, copy); }));
  };
  EXPECT_TRUE(build(together) == build(alone));
}

class AutomatonTest : public test::KernelTest {
 protected:
  // A text whose first `built` tokens are indexed on the host, and the rest by batches.
  struct Subject {
    Tokens text;
    Token* resident;
    int32_t stored;
    std::unique_ptr<Automaton> automaton;
  };

  Subject NewSubject(const Tokens& text, int32_t built) {
    const auto prefix = std::span(text).first(built);
    return {text, NewText(prefix, text.size()), built,
            Automaton::Build(heap(), kSeed, prefix).value()};
  }

  static void Add(Work& work, Subject& subject, int32_t length, int32_t max_match) {
    Row row = {.text = subject.resident,
               .stored = std::exchange(subject.stored, length),
               .length = length,
               .max_draft = 4,
               .max_match = max_match,
               .method = Method::kAutomaton};
    Outcome outcome;
    ASSERT_OK(subject.automaton->PrepareRow(row, outcome));
    AddRow(work, row, subject.text, outcome);
  }

  // Runs batches until the whole text is indexed, and returns how many that took.
  int CatchUp(Subject& subject, Work& work) {
    for (int batches = 1;; ++batches) {
      work.Clear();
      Add(work, subject, static_cast<int32_t>(subject.text.size()), 0);
      RunAlone(work);
      subject.automaton->ApplyResult(work.rows[0], work.outcomes[0]);
      if (work.outcomes[0].source != Source::kNotReady) return batches;
      EXPECT_EQ(work.outcomes[0].draft_length, 0);
    }
  }
};

TEST_P(AutomatonTest, AgreesWithBruteForceAsItGrows) {
  test::RandomText random(6);
  std::vector<Subject> subjects;
  for (const int vocab : {1, 2, 2, 3, 8, 60, 60, 700, 100000}) {
    subjects.push_back(NewSubject(random.Next({}, 1500, vocab), random.OneIn(2) ? 0 : 300));
  }
  int drafts = 0;
  for (int step = 0; step < 240; ++step) {
    Work work;
    for (Subject& subject : subjects) {
      Add(work, subject, subject.stored + random.Between(1, 5),
          random.OneIn(2) ? 0 : random.Between(1, 9));
    }
    RunAlone(work);
    for (size_t i = 0; i < subjects.size(); ++i) {
      const Row& row = work.rows[i];
      subjects[i].automaton->ApplyResult(row, work.outcomes[i]);
      if (work.outcomes[i].source == Source::kNotReady) continue;
      const auto expected = test::DraftByBruteForce(
          {.prompt = {subjects[i].text.begin(), subjects[i].text.begin() + row.length},
           .max_ngram = row.max_match == 0 ? std::nullopt : std::optional(row.max_match),
           .max_draft = row.max_draft});
      ASSERT_EQ(DraftOf(work, i), expected.tokens) << "step " << step << ", row " << i;
      ASSERT_EQ(work.outcomes[i].match_length, expected.match_length);
      ++drafts;
    }
  }
  EXPECT_GT(drafts, 2100) << "too many rows were not ready";
}

// More rows than a GPU can give all their scouts.
TEST_P(AutomatonTest, AgreesWithBruteForceInALargeBatch) {
  test::RandomText random(9);
  std::vector<Subject> subjects(600);
  Work work;
  for (Subject& subject : subjects) {
    subject = NewSubject(random.Next({}, 90, 6), 85);
    Add(work, subject, 90, 0);
  }
  RunAlone(work);
  for (size_t i = 0; i < subjects.size(); ++i) {
    const auto expected = test::DraftByBruteForce({.prompt = subjects[i].text, .max_draft = 4});
    ASSERT_EQ(DraftOf(work, i), expected.tokens) << i;
  }
}

TEST_P(AutomatonTest, LongWalkOfSuffixLinksIsSpreadOverBatches) {
  Tokens text(8192, 5);
  text.insert(text.end(), {6, 5, 5, 6});
  Subject subject = NewSubject(text, 8192);
  Work work;
  EXPECT_GT(CatchUp(subject, work), 20);
  EXPECT_EQ(DraftOf(work, 0), (Tokens{5, 5, 6}));
  EXPECT_EQ(work.outcomes[0].match_length, 3);
}

TEST_P(AutomatonTest, ClonesAndDoublesTablesOfManyBuckets) {
  // Token 1 follows 0 and comes before 2,000 others, until it follows something else.
  Tokens text;
  for (Token other = 10; other < 2010; ++other) text.insert(text.end(), {0, 1, other});
  text.insert(text.end(), {2, 1, 1500});
  Subject subject = NewSubject(text, 0);
  Work work;
  CatchUp(subject, work);
  EXPECT_EQ(DraftOf(work, 0), (Tokens{0, 1, 1501, 0}));
  EXPECT_EQ(work.outcomes[0].match_length, 2);
  EXPECT_EQ(subject.automaton->progress().used_cells,
            Automaton::Build(heap(), kSeed, text).value()->progress().used_cells);
}

ON_EVERY_BACKEND(AutomatonTest);

}  // namespace
}  // namespace draftd::automaton
