// The ngram policy: the longest, leftmost match, found by scanning the history at each step.
#pragma once

#include "server/policy/policy.h"

namespace draftd {

class NgramPolicy final : public Policy {
 public:
  NgramPolicy() : Policy({.name = "ngram", .split_prompt = true}) {}

  Method MethodFor(const DraftOptions& options, bool /*provisional*/) const override {
    return options.split_prompt ? Method::kSplitScan : Method::kScan;
  }
};

}  // namespace draftd
