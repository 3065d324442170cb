#include "server/policy/policies.h"

#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/policy/automaton.h"
#include "server/policy/blend.h"
#include "server/policy/ngram.h"

namespace draftd {
namespace {

template <typename Derived>
const Derived kThe;

// In the order of the protocol's numbers, which start at 1.
constexpr auto kPolicies = std::to_array<const Policy*>({
    &kThe<NgramPolicy>,
    &kThe<AutomatonPolicy>,
    &kThe<BlendPolicy>,
});
static_assert(kPolicies.size() <= kMaxPolicies);

absl::Status CheckSupport(const Policy& policy, bool Policy::Traits::*option, const char* name) {
  if (policy.traits().*option) return absl::OkStatus();
  std::vector<std::string> others;
  for (const Policy* other : kPolicies) {
    if (other->traits().*option) others.emplace_back(other->traits().name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(name, " needs the ", absl::StrJoin(others, " or "), " policy"));
}

}  // namespace

std::vector<PolicyId> AllPolicies() {
  std::vector<PolicyId> ids(kPolicies.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<PolicyId>(i + 1);
  return ids;
}

const Policy& PolicyOf(PolicyId id) { return *kPolicies.at(static_cast<size_t>(id) - 1); }

absl::StatusOr<const Policy*> ChoosePolicy(const DraftOptions& options, bool uses_corpus) {
  if (static_cast<size_t>(options.policy) - 1 >= kPolicies.size()) {
    return absl::InvalidArgumentError("this daemon does not know that policy");
  }
  const Policy& policy = PolicyOf(options.policy);
  if (options.split_prompt) {
    DRAFTD_RETURN_IF_ERROR(CheckSupport(policy, &Policy::Traits::split_prompt, "split_prompt"));
  }
  if (options.tree) DRAFTD_RETURN_IF_ERROR(CheckSupport(policy, &Policy::Traits::trees, "tree"));
  if (uses_corpus) {
    DRAFTD_RETURN_IF_ERROR(CheckSupport(policy, &Policy::Traits::corpora, "a corpus"));
  }
  return &policy;
}

}  // namespace draftd
