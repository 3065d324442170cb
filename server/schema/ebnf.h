// Writes an automaton in xgrammar's EBNF.
#pragma once

#include <optional>
#include <string>

#include "server/schema/automaton.h"

namespace draftd::schema {

// EBNF has no counters, so a state becomes a rule for each count that it may have. Nothing if
// xgrammar would take more than some seconds over the result.
std::optional<std::string> ToEbnf(const Automaton& automaton);

}  // namespace draftd::schema
