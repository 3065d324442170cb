// Reads a file, whether it is plain, or compressed with gzip or xz.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace draftd::trace {

// Calls `handle(number, line)` for each line that is not blank, until it fails. A line comes
// without a byte-order mark or white space at its ends. A file that is damaged, cut short or in
// UTF-16 is INVALID_ARGUMENT, and the error names it.
absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(int64_t, absl::string_view)>& handle);

absl::StatusOr<std::string> ReadDecompressed(const std::string& path);

}  // namespace draftd::trace
