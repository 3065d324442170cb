#include "base/files.h"

#include <fcntl.h>

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/file_descriptor.h"
#include "base/status_macros.h"

namespace draftd {
namespace {

absl::Status WriteParts(const FileDescriptor& file, const std::vector<absl::string_view>& parts,
                        const std::string& path) {
  if (!file.valid()) return FileError("write", path);
  for (absl::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t count = write(file.get(), part.data(), part.size());
      if (count < 0) return FileError("write", path);
      part.remove_prefix(count);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FileError(const char* verb, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             absl::StrCat("cannot ", verb, " ", absl::Utf8SafeCHexEscape(path)));
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return FileError("read", path);
  std::string contents;
  for (char block[1 << 16];;) {
    const ssize_t count = read(file.get(), block, sizeof(block));
    if (count < 0) return FileError("read", path);
    if (count == 0) return contents;
    contents.append(block, count);
  }
}

absl::Status ReplaceFile(const std::string& path, const std::vector<absl::string_view>& parts,
                         mode_t mode) {
  if (std::error_code unknown; std::filesystem::is_other(path, unknown)) {
    return WriteParts(FileDescriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC)), parts, path);
  }
  const std::string temporary = path + ".tmp";
  unlink(temporary.c_str());
  const FileDescriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  absl::Status status = WriteParts(file, parts, path);
  if (status.ok() && (fsync(file.get()) != 0 || rename(temporary.c_str(), path.c_str()) != 0)) {
    status = FileError("write", path);
  }
  if (status.ok()) return SyncFolderOf(path);
  unlink(temporary.c_str());
  return status;
}

absl::Status SyncFolderOf(const std::string& path) {
  const std::string name = (std::filesystem::path(".") / path).parent_path();
  const FileDescriptor folder(open(name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder.valid() && fsync(folder.get()) == 0 ? absl::OkStatus() : FileError("sync", name);
}

}  // namespace draftd
