#include "server/transport/grpc/socket_file.h"

#include <chrono>
#include <filesystem>
#include <thread>

#include "base/escape.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "base/unix_socket.h"

namespace draftd::transport {
namespace {

namespace fs = std::filesystem;

// A daemon that is killed together with its parent leaves its temporary folder behind.
void RemoveDeadFolders(const fs::path& own_socket) {
  std::error_code ignored;
  fs::directory_iterator entry(own_socket.parent_path().parent_path(), ignored);
  for (; entry != fs::directory_iterator(); entry.increment(ignored)) {
    const std::string socket = entry->path() / own_socket.filename();
    // Without a socket, its daemon may be about to take the lock.
    if (KindOfAddress("unix:" + socket) != AddressKind::kTemporary ||
        !fs::is_socket(socket, ignored) || !WhyNotPrivate(entry->path()).empty()) {
      continue;
    }
    if (const auto lock = LockFile(socket + ".lock", socket); lock.ok()) {
      fs::remove_all(entry->path(), ignored);
    }
  }
}

}  // namespace

SocketFile::SocketFile(const std::string& address, mode_t mode)
    : address_(address), path_(SocketPathOf(address)), kind_(KindOfAddress(address)), mode_(mode) {}

SocketFile::~SocketFile() {
  if (!IsInPlace()) return;
  std::error_code ignored;
  fs::remove_all(kind_ == AddressKind::kTemporary ? fs::path(path_).parent_path() : fs::path(path_),
                 ignored);
}

absl::Status SocketFile::MakeFolder() const {
  const std::string folder = fs::path(path_).parent_path();
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return FileError("make", folder);
  const std::string refusal = WhyNotPrivate(folder);
  return refusal.empty() ? absl::OkStatus() : absl::PermissionDeniedError(Escaped(refusal));
}

absl::StatusOr<FileDescriptor> SocketFile::Listen() {
  // Another daemon may be in the middle of removing the folder that a killed one left here.
  constexpr std::chrono::milliseconds kPause(10);
  absl::StatusOr<FileDescriptor> socket = TryToListen();
  for (int tries = 0; !socket.ok() && kind_ == AddressKind::kTemporary && tries < 100; ++tries) {
    std::this_thread::sleep_for(kPause);
    socket = TryToListen();
  }
  return socket;
}

absl::StatusOr<FileDescriptor> SocketFile::TryToListen() {
  if (kind_ != AddressKind::kNamed) DRAFTD_RETURN_IF_ERROR(MakeFolder());
  lock_ = FileDescriptor();
  DRAFTD_ASSIGN_OR_RETURN(lock_, LockFile(path_ + ".lock", address_));
  if (kind_ == AddressKind::kTemporary) RemoveDeadFolders(path_);
  if (std::error_code ignored; fs::is_socket(path_, ignored)) unlink(path_.c_str());
  FileDescriptor socket = ListenUnix(path_, mode_);
  struct stat status = {};
  if (!socket.valid() || lstat(path_.c_str(), &status) != 0) {
    return FileError("listen on", address_);
  }
  inode_ = status.st_ino;
  return socket;
}

bool SocketFile::IsInPlace() const {
  struct stat status = {};
  return lstat(path_.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == inode_;
}

}  // namespace draftd::transport
