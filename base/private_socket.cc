#include "base/private_socket.h"

#include <fcntl.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/random_id.h"
#include "base/unix_socket.h"

namespace draftd {
namespace {

// /dev/shm comes first since systemd may give a service a /tmp of its own, and since it stays
// writable in a container whose root is read-only.
constexpr const char* kParents[] = {"/dev/shm", "/tmp"};
constexpr std::string_view kSocketName = "/socket";
constexpr size_t kRandomDigits = 16;

std::string FolderPrefix() { return "/draftd-" + std::to_string(geteuid()); }

std::string ParentOf(const std::string& path) { return path.substr(0, path.rfind('/')); }

// Whether only the owner of an entry can rename or remove it.
bool ProtectsEntries(const std::string& parent) {
  struct stat status = {};
  return stat((parent + "/").c_str(), &status) == 0 &&
         ((status.st_mode & S_ISVTX) != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) == 0);
}

bool IsWritable(const std::string& folder) {
  return faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

bool IsOurs(const std::string& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid();
}

std::string AddressIn(const std::string& name, const std::string& last_resort) {
  // A client may see its daemon's folder on a file system that it cannot write.
  const auto* const parent = std::ranges::find_if(kParents, [&](const std::string& each) {
    return ProtectsEntries(each) && (IsWritable(each) || IsOurs(each + name));
  });
  return "unix:" + (parent == std::end(kParents) ? last_resort : *parent) + name +
         std::string(kSocketName);
}

std::string NoDaemon(const std::string& address) {
  const std::string cause = std::generic_category().message(errno);
  if (KindOfAddress(address) != AddressKind::kDefault) {
    return "no daemon listens at " + address + " (" + cause + ")";
  }
  return "no daemon of this user's listens at the default address, " + address + " (" + cause +
         "). For one on the former default, set DRAFTD_SERVER=127.0.0.1:7433, or upgrade it and "
         "start it with no --listen";
}

}  // namespace

AddressKind KindOfAddress(const std::string& address) {
  const std::string path = SocketPathOf(address);
  if (!path.ends_with(kSocketName)) return AddressKind::kNamed;
  const std::string folder = ParentOf(path);
  if (folder.ends_with(FolderPrefix())) return AddressKind::kDefault;
  const size_t digits = folder.find_last_not_of("0123456789abcdef") + 1;
  const bool temporary = folder.size() - digits == kRandomDigits &&
                         folder.substr(0, digits).ends_with(FolderPrefix() + "-");
  return temporary ? AddressKind::kTemporary : AddressKind::kNamed;
}

std::string DefaultAddress() { return AddressIn(FolderPrefix(), kParents[0]); }

std::string NewTemporaryAddress() {
  char digits[kRandomDigits + 1];
  std::snprintf(digits, sizeof(digits), "%016" PRIx64, RandomId());
  // TMPDIR comes last since it may be missing, or too long for the path of a socket.
  const char* const folder = std::getenv("TMPDIR");
  return AddressIn(FolderPrefix() + "-" + digits, folder == nullptr ? kParents[0] : folder);
}

std::string WhyNotPrivate(const std::string& folder) {
  struct stat status = {};
  if (lstat(folder.c_str(), &status) != 0) return folder + " has been removed";
  const auto refusal = [&](const std::string& cause) {
    return folder + " is not private, since " + cause +
           ": have it removed, or name another socket with --listen and DRAFTD_SERVER";
  };
  if (status.st_uid != geteuid()) {
    return refusal("user " + std::to_string(status.st_uid) + " owns it");
  }
  if (!S_ISDIR(status.st_mode)) return refusal("it is a link or a file");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) return refusal("it is open to other users");
  if (!ProtectsEntries(ParentOf(folder))) return refusal("other users could replace it");
  // The folder may once have been open.
  if (lstat((folder + std::string(kSocketName)).c_str(), &status) == 0 &&
      (status.st_uid != geteuid() || !S_ISSOCK(status.st_mode))) {
    return refusal("what it holds is not a socket of this user's");
  }
  return "";
}

std::string WhyNotToCall(const std::string& address) {
  if (KindOfAddress(address) == AddressKind::kNamed) return "";
  const std::string path = SocketPathOf(address);
  if (struct stat status = {}; lstat(ParentOf(path).c_str(), &status) != 0) {
    return NoDaemon(address);
  }
  if (std::string refusal = WhyNotPrivate(ParentOf(path)); !refusal.empty()) return refusal;
  // With EAGAIN, it is there and has many connections waiting.
  return ConnectUnix(path).valid() || errno == EAGAIN ? "" : NoDaemon(address);
}

}  // namespace draftd
