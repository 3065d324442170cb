// Sets of numbers, as the texts that JSON writes them in. Only AnyNumber has exponents, or -0.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "server/schema/dfa.h"

namespace draftd::schema {

const Dfa& AnyNumber();
// Without a decimal point, since many readers take 1.0 for no integer.
const Dfa& Integers();
// Those that are no integer even when they are rounded to a double.
const Dfa& Fractions();

// The numbers on one side of `bound`. They stay there when they are rounded to a double.
Dfa NumbersPast(const nlohmann::ordered_json& bound, bool above, bool inclusive);
Dfa NumbersEqualTo(const nlohmann::ordered_json& number);

// Nothing if it would take too many states, or if `divisor` is a fraction that a double cannot
// hold: validators then disagree, and to most of them 0.07 is no multiple of 0.01.
std::optional<Dfa> MultiplesOf(double divisor);

}  // namespace draftd::schema
