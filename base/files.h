// Whole files. Errors name the path and the system's cause.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace draftd {

// For the call that has just set errno: "cannot VERB PATH: cause".
absl::Status FileError(const char* verb, const std::string& path);

absl::StatusOr<std::string> ReadFile(const std::string& path);

// Writes the parts to PATH.tmp and renames that, so a crash leaves the old file or the new. Once it
// returns, the new one is on disk. A device or a pipe is written to directly.
absl::Status ReplaceFile(const std::string& path, const std::vector<absl::string_view>& parts,
                         mode_t mode = 0666);

// Makes the creation, renaming or removal of `path` last.
absl::Status SyncFolderOf(const std::string& path);

}  // namespace draftd
