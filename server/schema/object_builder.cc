// The states of an object. Its listed properties come first, in their order, and then the others.
#include <algorithm>

#include "server/schema/builder.h"

namespace draftd::schema {
namespace {

// So many properties that `properties` does not list may come in any order. Each doubles the
// states.
constexpr size_t kMaxUnordered = 5;

// The names that a shape has no property for, in groups whose values have the same terms.
std::vector<std::pair<Dfa, Terms>> UnnamedGroups(const Shape& shape) {
  Dfa names = shape.is_record ? Dfa() : Dfa::Everything();
  for (const Shape::Clause& clause : shape.clauses) {
    if (shape.is_record && *clause.term.json != false) names = names | clause.names;
  }
  if (names.empty()) return {};
  std::vector<std::u32string> named;
  for (const Shape::Property& property : shape.properties)
    named.push_back(CodePoints(property.name));
  std::vector<std::pair<Dfa, Terms>> groups = {{names - Dfa::OneOf(std::move(named)), {}}};
  for (const Shape::Clause& clause : shape.clauses) {
    for (size_t i = groups.size(); i-- > 0;) {
      std::pair covered(groups[i].first & clause.names, groups[i].second);
      AddTerm(covered.second, clause.term);
      groups[i].first = groups[i].first - clause.names;
      groups.push_back(std::move(covered));
    }
    std::erase_if(groups, [](const auto& group) { return group.first.empty(); });
  }
  return groups;
}

class ObjectBuilder {
 public:
  ObjectBuilder(Builder& builder, const Shape& shape)
      : builder_(builder),
        graph_(builder.graph),
        shape_(shape),
        name_shapes_(builder.reader.Narrow(Shape(Kind::kString), shape.names)),
        ordered_(shape.properties.size() -
                 std::min(shape.properties.size() - shape.listed, kMaxUnordered)) {
    least_ = shape.min > shape.RequiredCount() ? shape.min : 0;
    for (size_t i = 0; i < shape.properties.size(); ++i) {
      if (!shape.properties[i].required) continue;
      if (i < ordered_) past_required_ = i + 1;
      required_bits_ |= BitOf(i);
    }
    for (const Shape& name : name_shapes_) builder.status.Update(name.refusal);
  }

  void Add(int32_t start, int32_t end) {
    AddUnnamedRules();
    const int32_t opened = builder_.Open(start, '{');
    if (MayEnd({})) graph_.Edge(opened, '}', end);
    graph_.Jump(opened, before_name_[{}]);
    while (const auto before = before_name_.Next()) {
      graph_.Edge(before->second, kQuote, in_name_[before->first]);
      AddUnnamed(before->first, before->second);
      while (const auto in = in_name_.Next()) AddNamed(in->first, in->second);
      while (const auto after = after_value_.Next()) {
        if (MayEnd(after->first)) graph_.Edge(after->second, '}', end);
        graph_.Jump(builder_.Separator(after->second, ','), before_name_[after->first]);
      }
    }
  }

 private:
  struct Progress {
    auto operator<=>(const Progress&) const = default;  // NOLINT(modernize-use-nullptr)

    size_t next = 0;    // Of the properties that come in order.
    uint32_t seen = 0;  // A bit for each of the others.
    int32_t count = 0;  // As far as `least_`.
    bool counted_unnamed = false;
  };

  uint32_t BitOf(size_t property) const {
    return property < ordered_ ? 0 : 1U << (property - ordered_);
  }

  bool HasRequired(const Progress& at) const {
    return at.next >= past_required_ && (required_bits_ & ~at.seen) == 0;
  }
  bool MayEnd(const Progress& at) const { return HasRequired(at) && at.count == least_; }

  void AddUnnamedRules() {
    for (const auto& [names, terms] : UnnamedGroups(shape_)) {
      const int32_t rule = graph_.Add();
      for (Shape name : name_shapes_) {
        name.texts = name.texts & names;
        if (!name.texts.empty()) builder_.Add(name, rule);
      }
      unnamed_.emplace_back(rule, terms);
    }
  }

  void AddUnnamed(Progress at, int32_t from) {
    // Or else a model could go on for ever, and never hit on the name that it owes.
    if (!HasRequired(at)) return;
    at.next = ordered_;
    // Only one counts, since the next might repeat its name.
    if (at.count < least_ && !std::exchange(at.counted_unnamed, true)) ++at.count;
    for (const auto& [rule, terms] : unnamed_)
      AddValue(graph_.Call(from, rule, graph_.Add()), terms, at);
  }

  // `from` is just after the opening quote.
  void AddNamed(const Progress& at, int32_t from) {
    const bool in_order = at.next < ordered_;
    for (size_t i = at.next; i < (in_order ? at.next + 1 : shape_.properties.size()); ++i) {
      const Shape::Property& property = shape_.properties[i];
      Progress after = at;
      after.next += in_order ? 1 : 0;
      if (in_order && !property.required) graph_.Jump(from, in_name_[after]);
      const std::u32string name = CodePoints(property.name);
      if ((at.seen & BitOf(i)) != 0 || !MayBeName(name)) continue;
      after.seen |= BitOf(i);
      after.count = std::min(at.count + 1, least_);
      const int32_t first = graph_.Jump(from, graph_.Add({.in_string = true}));
      const int32_t spelled = builder_.Spell(first, name, {.in_string = true});
      AddValue(builder_.Spell(spelled, {kQuote}), shape_.PropertyTerms(property), after);
    }
  }

  bool MayBeName(const std::u32string& name) const {
    return std::ranges::any_of(name_shapes_, [&](const Shape& shape) {
      return std::ssize(name) >= shape.min && std::ssize(name) <= shape.max &&
             shape.texts.Contains(name);
    });
  }

  void AddValue(int32_t after_name, const Terms& terms, const Progress& after) {
    graph_.Call(builder_.Separator(after_name, ':'), builder_.rules[terms], after_value_[after]);
  }

  Builder& builder_;
  Graph& graph_;
  const Shape& shape_;
  const Shapes name_shapes_;
  const size_t ordered_;
  size_t past_required_ = 0;  // Among those that come in order.
  uint32_t required_bits_ = 0;
  int32_t least_;  // Properties, or 0 if the required ones are enough.
  std::vector<std::pair<int32_t, Terms>> unnamed_;  // The rule of the name, and the value's terms.
  StatesByKey<Progress> before_name_{graph_, {.weight = Weight(shape_)}};
  StatesByKey<Progress> in_name_{graph_, {.in_string = true}};
  StatesByKey<Progress> after_value_{graph_};
};

}  // namespace

void AddObject(Builder& builder, const Shape& shape, int32_t start, int32_t end) {
  ObjectBuilder(builder, shape).Add(start, end);
}

}  // namespace draftd::schema
