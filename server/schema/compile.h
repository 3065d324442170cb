// Compiles a JSON schema to an automaton that reads only values which are valid under it.
#pragma once

#include "absl/status/statusor.h"
#include "server/core/grammar_spec.h"
#include "server/schema/automaton.h"
#include "server/schema/document.h"

namespace draftd::schema {

// INVALID_ARGUMENT, with the keyword and its place, for a schema that is not valid or cannot be
// enforced. RESOURCE_EXHAUSTED for one that is too large. It may take long, and much memory.
absl::StatusOr<Automaton> Compile(const Document& document, Whitespace whitespace);

}  // namespace draftd::schema
