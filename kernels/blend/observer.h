// How the trainer gets its examples.
#pragma once

#include <cstdint>
#include <functional>

namespace draftd::blend {

struct Query;

// Is shown each query that a row of a batch makes, once it has been scored.
using QueryObserver = std::function<void(int32_t row, const Query& query)>;

}  // namespace draftd::blend
