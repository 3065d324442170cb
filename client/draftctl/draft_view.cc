#include "client/draftctl/draft_view.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/column.h"
#include "base/escape.h"

namespace draftd::ctl {
namespace {

// The likeliest comes first.
std::vector<int32_t> ChildrenOf(const DraftView::Draft& draft, int32_t parent) {
  std::vector<int32_t> children;
  for (int32_t node = parent + 1; node < draft.tokens_size(); ++node) {
    // An exact policy's chain may come with no parents.
    if ((draft.parents().empty() ? node - 1 : draft.parents(node)) == parent) {
      children.push_back(node);
    }
  }
  return children;
}

std::vector<int32_t> LikeliestPath(const DraftView::Draft& draft) {
  std::vector<int32_t> path;
  for (auto next = ChildrenOf(draft, -1); !next.empty(); next = ChildrenOf(draft, next.front())) {
    path.push_back(draft.tokens(next.front()));
  }
  return path;
}

}  // namespace

std::string DraftView::Quoted(std::span<const int32_t> tokens) const {
  if (!decoder_) return absl::StrJoin(tokens, " ");
  return absl::StrCat("\"", Escaped(decoder_->Decode(tokens)), "\"");
}

Report DraftView::Show(std::span<const int32_t> tokens) const {
  if (!decoder_) return tokens;
  return as_json_ ? Report(decoder_->Decode(tokens)) : Verbatim(Quoted(tokens));
}

void DraftView::AddText(const Draft& draft, Report& report) const {
  const std::vector<int32_t> path = LikeliestPath(draft);
  if (decoder_) report["text"] = Show(path);
  if (decoder_ && as_json_) {
    report["texts"] = Report::array();
    for (const int32_t& token : draft.tokens()) report["texts"].push_back(Show({&token, 1}));
  }
  if (!as_json_ && std::ssize(path) < draft.tokens_size()) DrawBelow(draft, -1, "", report["tree"]);
}

// An only child stays in its parent's column, so that a long copy does not run off the screen.
// NOLINTNEXTLINE(misc-no-recursion): a draft is at most 128 deep.
void DraftView::DrawBelow(const Draft& draft, int32_t parent, const std::string& margin,
                          Report& rows) const {
  const std::vector<int32_t> children = ChildrenOf(draft, parent);
  for (const int32_t node : children) {
    const bool is_last = node == children.back();
    const char* const branch = children.size() == 1 ? "" : is_last ? "└─ " : "├─ ";
    const char* const below = children.size() == 1 ? "" : is_last ? "   " : "│  ";
    const std::string token = Quoted(Column(draft.tokens()).subspan(node, 1));
    rows.push_back({{"probability", draft.probabilities(node)},
                    {"token", Verbatim(absl::StrCat(margin, branch, token))}});
    DrawBelow(draft, node, margin + below, rows);
  }
}

Report DraftView::Passages(const Draft& draft) const {
  Report rows = Report::array();
  for (const v1::ExplainReply::Passage& passage : draft.passages()) {
    std::vector<int32_t> tokens;
    for (const int32_t node : passage.nodes()) tokens.push_back(draft.tokens(node));
    const auto before = Column(passage.before());
    const auto after = Column(passage.after());
    Report row = {{"source", Name(passage.source())}, {"position", passage.position()}};
    if (as_json_) {
      row.update({{"nodes", Column(passage.nodes())},
                  {"before", Show(before)},
                  {"drafted", Show(tokens)},
                  {"after", Show(after)}});
    } else {
      const bool from_counts = passage.source() == v1::SOURCE_CORPUS && passage.position() == 0;
      if (from_counts) row["source"] = "corpus's counts";
      row["passage"] =
          Verbatim(absl::StrCat(before.empty() ? "" : Quoted(before) + " ", "[", Quoted(tokens),
                                "] ", after.empty() ? "" : Quoted(after)));
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace draftd::ctl
