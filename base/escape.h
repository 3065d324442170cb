// Makes a caller's text, such as a name or a path, safe to show on a terminal or in a log.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace draftd {

// Printable characters of any script stay as they are. Control characters, characters that reorder
// or hide text, and bytes that are not UTF-8 become escape sequences.
std::string Escaped(absl::string_view text);

}  // namespace draftd
