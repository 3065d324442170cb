// Makes the schemas in a structural tag hold as a schema alone does. xgrammar follows the tag, so
// each is compiled here, and handed to xgrammar as EBNF.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace draftd::schema {

// Returns the tag with a grammar in the place of each schema. The errors are those of Compile.
absl::StatusOr<std::string> ReplaceSchemas(absl::string_view structural_tag);

}  // namespace draftd::schema
