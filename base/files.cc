#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/escape.h"

namespace draftd {
namespace {

// Whether another user has put it in a folder such as /tmp, where anyone can take a name first.
bool IsPlanted(const std::string& path) {
  const std::string parent = (std::filesystem::path(".") / path).parent_path();
  struct stat file = {};
  struct stat folder = {};
  return lstat(path.c_str(), &file) == 0 && stat(parent.c_str(), &folder) == 0 &&
         (folder.st_mode & S_ISVTX) != 0 && file.st_uid != geteuid() &&
         file.st_uid != folder.st_uid;
}

}  // namespace

absl::Status FileError(const char* verb, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", Escaped(path)));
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

absl::StatusOr<std::unique_ptr<NewFile>> NewFile::Create(const std::string& path, mode_t mode) {
  std::unique_ptr<NewFile> made(new NewFile);
  made->path_ = path;
  if (std::error_code unknown; std::filesystem::is_other(path, unknown)) {
    if (IsPlanted(path)) {
      return absl::PermissionDeniedError(Escaped(path) + " is another user's pipe or link");
    }
    made->file_ = FileDescriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    made->temporary_ = path + ".tmp";
    unlink(made->temporary_.c_str());
    made->file_ = FileDescriptor(
        open(made->temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  }
  if (!made->file_.valid()) return FileError("write", path);
  return made;
}

NewFile::~NewFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status NewFile::Write(absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0) return FileError("write", path_);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status NewFile::Commit() {
  if (temporary_.empty()) return absl::OkStatus();
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    return FileError("write", path_);
  }
  temporary_.clear();
  return SyncFolderOf(path_);
}

absl::Status WriteAt(const FileDescriptor& file, uint64_t offset, absl::string_view bytes,
                     const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) return FileError("write", path);
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<FileDescriptor> LockFile(const std::string& path, const std::string& what) {
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file.valid() && flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) return FileError("lock", path);
  return absl::AlreadyExistsError("another daemon is using " + Escaped(what));
}

absl::Status SyncFolderOf(const std::string& path) {
  const std::string name = (std::filesystem::path(".") / path).parent_path();
  const FileDescriptor folder(open(name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder.valid() && fsync(folder.get()) == 0 ? absl::OkStatus() : FileError("sync", name);
}

}  // namespace draftd
