// How a client knows that a daemon is too old for it, and what it says then. No client has any
// other code for older daemons.
#pragma once

#include <string_view>

#include "client/core/error.h"
#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {

// `limits` is the daemon's Limits message, or empty if it sent none. This looks for the newest
// field that the clients depend on, which a daemon that knows it never leaves at zero.
inline bool IsTooOld(std::string_view limits) {
  return FieldIn(limits, field::Limits::kGrammarSeconds).number() == 0;
}

inline Error TooOldError() {
  return {Code::kFailedPrecondition,
          "the daemon is too old for this client; upgrade it to the client's release"};
}

}  // namespace draftd::client::core
