#include "server/schema/pattern.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/status_macros.h"

namespace draftd::schema {
namespace {

// A step takes one thread over one range of characters. Together they take about a second.
constexpr size_t kMaxPatternSteps = 1 << 23;
// What a state counts for, so that a pattern has at most 65,536.
constexpr size_t kStateSteps = 1 << 7;

// Thompson's construction, and then the subset construction. A lookahead becomes a Dfa of its own,
// which a thread that passes it must run beside the rest. So does `$`.
class PatternCompiler {
 public:
  // `steps` counts those of the whole pattern, with its lookaheads.
  PatternCompiler(Matches matches, size_t& steps) : matches_(matches), steps_(steps) {}

  // The texts that begin with a match of `pattern`. `at_start` says whether `^` matches there.
  Dfa Compile(const PatternNode& pattern, bool at_start) {
    Threads start;
    Close({Add(pattern, kMatched)}, at_start, start);
    return Dfa::Explore(Resting(start), [&](const Threads& threads, Dfa::Moves<Threads>& moves) {
      if ((steps_ += kStateSteps) > kMaxPatternSteps) return false;
      for (const Range& range : RangesBetween(Cuts(threads))) {
        Threads next;
        steps_ += threads.size();
        for (const Thread& thread : threads) Advance(thread, range.first, next);
        if (!next.empty()) moves.emplace_back(range, Resting(next));
      }
      return std::ranges::any_of(threads, [&](const Thread& thread) { return Accepts(thread); });
    });
  }

 private:
  struct Node {
    std::vector<int32_t> next;
    const std::vector<Range>* takes = nullptr;  // Or else it is passed without a character.
    bool only_at_start = false;
    // What the rest of the text must be in: `conditions_[condition]`, or at the start the next one.
    int32_t condition = -1;
  };
  struct Thread {
    auto operator<=>(const Thread&) const = default;  // NOLINT(modernize-use-nullptr)

    int32_t node;
    std::set<std::pair<int32_t, int32_t>> open;  // Conditions, each with the state that it is in.
  };
  using Threads = std::set<Thread>;
  // It takes any character, and stays.
  static constexpr int32_t kMatched = 0;

  int32_t Add(Node node) {
    steps_ += kStateSteps;
    nodes_.push_back(std::move(node));
    return static_cast<int32_t>(nodes_.size()) - 1;
  }

  // Returns the node that matches `pattern` and goes on to `next`.
  int32_t Add(const PatternNode& pattern, int32_t next) {
    if (steps_ > kMaxPatternSteps) return next;
    Node node = {{next}};
    switch (pattern.kind) {
      case PatternNode::kCharacter:
        node.takes = matches_ == Matches::kSurely ? &pattern.surely : &pattern.possibly;
        break;
      case PatternNode::kSequence:
        for (size_t i = pattern.parts.size(); i-- > 0;) next = Add(pattern.parts[i], next);
        return next;
      case PatternNode::kChoice:
        node.next.clear();
        for (const PatternNode& part : pattern.parts) node.next.push_back(Add(part, next));
        break;
      case PatternNode::kRepeat:
        return AddRepeat(pattern, next);
      case PatternNode::kStart:
        node.only_at_start = true;
        break;
      default:
        node.condition = static_cast<int32_t>(conditions_.size());
        for (const bool at_start : {false, true}) conditions_.push_back(Rest(pattern, at_start));
    }
    return Add(std::move(node));
  }

  int32_t AddRepeat(const PatternNode& repeat, int32_t next) {
    const PatternNode& part = repeat.parts[0];
    const bool unbounded = repeat.max == PatternNode::kUnbounded;
    int32_t first = next;
    if (unbounded) {
      first = Add(Node{{next}});
      const int32_t again = Add(part, first);
      nodes_[first].next.push_back(again);
    }
    for (int32_t count = unbounded ? repeat.min : repeat.max;
         count > 0 && steps_ <= kMaxPatternSteps; --count) {
      Node node = {{Add(part, first)}};
      if (count > repeat.min) node.next.push_back(next);
      first = Add(std::move(node));
    }
    return first;
  }

  // The texts that may follow a lookahead, or `$`.
  Dfa Rest(const PatternNode& condition, bool at_start) {
    if (condition.kind == PatternNode::kEnd) {
      return Dfa::OneOf({U"", matches_ == Matches::kSurely ? U"" : U"\n"});
    }
    const bool wanted = condition.kind == PatternNode::kAhead;
    const Dfa matching = PatternCompiler(wanted ? matches_ : Opposite(matches_), steps_)
                             .Compile(condition.parts[0], at_start);
    return wanted ? matching : Dfa::Everything() - matching;
  }

  // Adds the thread, and each that it becomes without a character.
  void Close(Thread first, bool at_start, Threads& threads) const {
    for (std::vector<Thread> work = {std::move(first)}; !work.empty();) {
      Thread thread = std::move(work.back());
      work.pop_back();
      const Node& node = nodes_[thread.node];
      if ((node.only_at_start && !at_start) || !threads.insert(thread).second || node.takes)
        continue;
      if (node.condition >= 0) {
        const int32_t condition = node.condition + (at_start ? 1 : 0);
        if (conditions_[condition].empty()) continue;
        thread.open.emplace(condition, 0);
      }
      for (const int32_t next : node.next) work.push_back({next, thread.open});
    }
  }

  // Those that wait for a character. One that has matched for good makes the others needless.
  Threads Resting(Threads threads) const {
    if (threads.contains({kMatched})) return {{kMatched}};
    std::erase_if(threads, [&](const Thread& thread) { return !nodes_[thread.node].takes; });
    return threads;
  }

  std::vector<char32_t> Cuts(const Threads& threads) const {
    std::vector<char32_t> cuts;
    for (const Thread& thread : threads) {
      for (const Range& range : *nodes_[thread.node].takes) {
        cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
      for (const auto& [condition, state] : thread.open)
        conditions_[condition].AddCuts(state, cuts);
    }
    return cuts;
  }

  void Advance(const Thread& thread, char32_t character, Threads& threads) const {
    const Node& node = nodes_[thread.node];
    const auto range = std::ranges::lower_bound(*node.takes, character, {}, &Range::last);
    if (range == node.takes->end() || range->first > character) return;
    Thread next = {node.next[0]};
    for (const auto& [condition, state] : thread.open) {
      const int32_t after = conditions_[condition].After(state, character);
      if (after < 0) return;
      if (!conditions_[condition].TakesAnything(after)) next.open.emplace(condition, after);
    }
    Close(std::move(next), /*at_start=*/false, threads);
  }

  bool Accepts(const Thread& thread) const {
    return thread.node == kMatched && std::ranges::all_of(thread.open, [&](const auto& open) {
             return conditions_[open.first].states()[open.second].accepting;
           });
  }

  const Matches matches_;
  size_t& steps_;
  std::vector<Node> nodes_ = {{{kMatched}, &kEveryCharacter}};
  std::vector<Dfa> conditions_;
};

}  // namespace

absl::StatusOr<Dfa> CompilePattern(const std::string& pattern, Matches matches) {
  DRAFTD_ASSIGN_OR_RETURN(PatternNode parsed, ParsePattern(pattern));
  const PatternNode any = {PatternNode::kCharacter, {}, kEveryCharacter, kEveryCharacter};
  PatternNode search = {PatternNode::kSequence};
  search.parts.push_back(
      {.kind = PatternNode::kRepeat, .parts = {any}, .max = PatternNode::kUnbounded});
  search.parts.push_back(std::move(parsed));
  size_t steps = 0;
  Dfa texts = PatternCompiler(matches, steps).Compile(search, /*at_start=*/true);
  if (steps <= kMaxPatternSteps) return texts;
  return absl::InvalidArgumentError("its automaton is too large");
}

std::optional<Run> AsRun(const std::string& pattern) {
  const absl::StatusOr<PatternNode> choice = ParsePattern(pattern);
  if (!choice.ok() || choice->parts.size() != 1) return std::nullopt;
  const std::vector<PatternNode>& parts = choice->parts[0].parts;
  constexpr std::array kOfARun = {PatternNode::kStart, PatternNode::kRepeat, PatternNode::kEnd};
  if (!std::ranges::equal(parts, kOfARun, {}, &PatternNode::kind)) return std::nullopt;
  const PatternNode& character = parts[1].parts[0];
  if (character.kind != PatternNode::kCharacter) return std::nullopt;
  const Dfa texts = Dfa::Explore(0, [&](int state, Dfa::Moves<int>& moves) {
    for (const Range& range : character.surely) moves.emplace_back(range, state);
    return true;
  });
  return Run{texts, parts[1].min, parts[1].max};
}

}  // namespace draftd::schema
