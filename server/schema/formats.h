// The values of `format` that are enforced.
#pragma once

#include <optional>
#include <string>

namespace draftd::schema {

// A pattern whose every match has the format. It may leave out rare forms, such as an address with
// a quoted name. Nothing for a name that the standard does not define, which is an annotation.
std::optional<std::string> FormatPattern(const std::string& name);

}  // namespace draftd::schema
