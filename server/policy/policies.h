// The list of the policies that this daemon has.
#pragma once

#include <vector>

#include "server/policy/policy.h"

namespace draftd {

// In order of their numbers.
std::vector<PolicyId> AllPolicies();

// The id must be one of those.
const Policy& PolicyOf(PolicyId id);

// The policy that `options` name. INVALID_ARGUMENT if there is no such policy, or if it does not
// support those options, or a corpus.
absl::StatusOr<const Policy*> ChoosePolicy(const DraftOptions& options, bool uses_corpus);

}  // namespace draftd
