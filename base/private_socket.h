// Private sockets, where a daemon and its user's clients meet with no other user in between.
//
// One is "unix:PARENT/draftd-UID/socket", the default address, or "unix:PARENT/draftd-UID-RANDOM/
// socket", for a daemon that some program has started for itself. Any user can make a folder of
// such a name first, so both ends check it whenever they use it.
//
// This file needs no library, since the Python extension is built from it too.
#pragma once

#include <cstdint>
#include <string>

namespace draftd {

enum class AddressKind : uint8_t {
  kNamed,  // Not a private socket of this user's. Whoever named it vouches for it.
  kDefault,
  kTemporary,  // Its daemon removes the folder as it stops.
};

AddressKind KindOfAddress(const std::string& address);

// It depends on the effective user alone, and on no variable, since a login shell, cron and systemd
// each set others. Neither of these makes a file: the daemon does.
std::string DefaultAddress();
std::string NewTemporaryAddress();

// Why another user could enter or replace this folder. Empty if it is there and none could.
std::string WhyNotPrivate(const std::string& folder);

// Why a client must send nothing to this address at present, in words for its user. Empty if a
// daemon of this user's listens there, and for any kNamed address. It does not wait.
std::string WhyNotToCall(const std::string& address);

}  // namespace draftd
