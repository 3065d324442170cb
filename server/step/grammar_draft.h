// One row's draft while it is made legal. The back end drafts as if there were no grammar. This
// keeps the legal part, adds the text that the grammar forces, and says where the back end should
// draft again. docs/design/grammars.md gives the method.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend/work.h"
#include "server/grammar/matcher.h"
#include "server/request/request.h"

namespace draftd {

// Meant to be used for step after step, so that its vectors are allocated once.
class GrammarDraft {
 public:
  // Starts from the draft that the back end made for row `row` of `work`. The matcher must be where
  // that draft begins, and outlive the other calls.
  void Begin(grammar::Matcher& matcher, const Work& work, size_t row);

  // If drafting again promises enough, changes the row's first `params` to ask for that. They
  // borrow from this.
  bool PlanRedraft(DraftParams& params);
  // Takes in the result of that.
  void AddRedraft(const Work& work, size_t row);

  // Puts the likeliest tokens in place of the draft that it began with.
  void Write(Work& work, size_t row);

 private:
  // Node 0 is the context, and a parent comes before its children.
  struct Node {
    Token token = 0;
    int32_t parent = -1;
    int32_t depth = 0;
    float chance = 1;       // That it is accepted if its parent is.
    float probability = 1;  // The product along its path.
    float taken = 0;        // The sum of its children's chances.
    uint32_t origin = 0;
    bool redraft = false;  // The back end might do better here, if it were asked again.
    bool redrafted = false;
  };

  // A draft of the back end's.
  struct Proposal;

  // The matcher is at `node`, which stands for token `index` of the proposal.
  void AddChildren(const Proposal& proposal, int32_t index, int32_t node);
  void AddForcedText(int32_t node);
  // Returns the child, which may have been there already; or -1 if a chain has another.
  int32_t AddChild(int32_t parent, Token token, float chance, uint32_t origin);
  bool MayDraft(Token token) const;
  // How many tokens below a node could be among the likeliest.
  int32_t RoomBelow(int32_t node) const;

  grammar::Matcher* matcher_ = nullptr;
  int32_t start_ = 0;  // The matcher's length at node 0.
  Row row_;
  std::span<const Token> forbidden_;
  std::vector<Node> nodes_;
  int32_t redraft_from_ = 0;
  std::vector<Token> forced_;
  std::vector<Token> provisional_;
  std::vector<uint32_t> mask_;
  std::vector<int32_t> order_;
  std::vector<int32_t> places_;
};

}  // namespace draftd
