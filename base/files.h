// Reading, writing, replacing and locking files. Errors name the path and the system's cause.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/file_descriptor.h"

namespace draftd {

// For the call that has just set errno: "cannot VERB PATH: cause".
absl::Status FileError(const char* verb, const std::string& path);

absl::StatusOr<std::string> ReadFile(const std::string& path);

// Is written as PATH.tmp and then renamed, so a crash leaves the old file or the new. Destroyed
// before Commit, it leaves the old. A device or a pipe is written to directly.
class NewFile {
 public:
  static absl::StatusOr<std::unique_ptr<NewFile>> Create(const std::string& path,
                                                         mode_t mode = 0666);
  ~NewFile();

  absl::Status Write(absl::string_view bytes);
  // Returns once the file is on disk under its name.
  absl::Status Commit();

 private:
  NewFile() = default;

  std::string path_;
  std::string temporary_;  // Empty if there is none.
  FileDescriptor file_;
};

// Writes all the bytes at that offset. `path` is for the error.
absl::Status WriteAt(const FileDescriptor& file, uint64_t offset, absl::string_view bytes,
                     const std::string& path);

// Makes the creation, renaming or removal of `path` last.
absl::Status SyncFolderOf(const std::string& path);

// Held until the descriptor is closed or the process ends. ALREADY_EXISTS, saying that another
// daemon is using `what`, if it is held already.
absl::StatusOr<FileDescriptor> LockFile(const std::string& path, const std::string& what);

}  // namespace draftd
