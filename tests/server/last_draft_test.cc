// The walk along a draft, which goes token by token, against a search from the start.
#include "server/request/last_draft.h"

#include <algorithm>

#include "tests/support/backend_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

// One row's results, and the text that leads to each of its queries and nodes.
struct RandomDraft {
  explicit RandomDraft(RandomText& random) : paths{random.Next({}, random.Between(0, 2), 2)} {
    const bool tree = random.OneIn(2);
    work.payload = paths[0];
    work.rows = {{.provisional = static_cast<int32_t>(paths[0].size()),
                  .max_draft = random.Between(1, 12),
                  .blend = {.tree = tree}}};
    work.rows[0].method = Method::kBlend;
    for (int tries = random.Between(0, work.rows[0].max_draft); tries > 0; --tries) {
      const int last = static_cast<int>(work.drafts.size()) - 1;
      const int parent = tree ? random.Between(-1, last) : last;
      Tokens path = paths[1 + parent];
      path.push_back(random.Between(0, 1));
      if (std::ranges::count(paths, path) > 0) continue;
      work.drafts.push_back(path.back());
      work.nodes.push_back({.parent = static_cast<int16_t>(parent)});
      paths.push_back(path);
    }
    work.outcomes = {{.draft_length = static_cast<int32_t>(work.drafts.size())}};
  }

  // The last of the paths that `text` begins with, or -1.
  int Deepest(std::span<const Token> text) const {
    int deepest = -1;
    for (int i = 0; i < std::ssize(paths); ++i) {
      if (std::ranges::mismatch(paths[i], text).in1 == paths[i].end()) deepest = i;
    }
    return deepest;
  }

  std::vector<Tokens> paths;
  Work work;
};

TEST(LastDraftTest, FindsTheCursorAndTheAcceptedTokensThatASearchDoes) {
  RandomText random(5);
  for (int round = 0; round < 5000; ++round) {
    const RandomDraft draft(random);
    LastDraft last;
    ASSERT_EQ(last.cursor(), -1);
    last.Set(draft.work, 0);
    EXPECT_EQ(last.cursor(), 0);
    for (Tokens text; text.size() < 8;) {
      const Tokens added = random.Next({}, random.Between(1, 5), 2);
      const int first_hit = text.empty() ? std::max(0, draft.Deepest(added)) : 0;
      ASSERT_EQ(last.Follow(added).tokens, draft.paths[first_hit].size() - draft.paths[0].size());
      text.insert(text.end(), added.begin(), added.end());
      ASSERT_EQ(last.cursor(), 1 + draft.Deepest(std::span(text).first(text.size() - 1)));
    }
    last.Forget();
    ASSERT_EQ(last.Follow(Tokens{0}).tokens, 0);
    ASSERT_EQ(last.cursor(), -1);
  }
}

}  // namespace
}  // namespace draftd::test
