#include "server/grammar/compiler_pipe.h"

#include <poll.h>
#include <sys/socket.h>

namespace draftd::grammar {
namespace {

absl::Status Gone() { return absl::UnavailableError("the other process has ended"); }

}  // namespace

absl::Status CompilerPipe::ReadPart(absl::Status& part) {
  absl::StatusCode code = {};
  std::string message;
  DRAFTD_RETURN_IF_ERROR(Read(code, message));
  part = absl::Status(code, message);
  return absl::OkStatus();
}

absl::Status CompilerPipe::Send(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    DRAFTD_RETURN_IF_ERROR(Await(POLLOUT));
    const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent <= 0) return Gone();
    bytes = bytes.subspan(sent);
  }
  return absl::OkStatus();
}

absl::Status CompilerPipe::Receive(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    DRAFTD_RETURN_IF_ERROR(Await(POLLIN));
    const ssize_t received = recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (received <= 0) return Gone();
    bytes = bytes.subspan(received);
  }
  return absl::OkStatus();
}

absl::Status CompilerPipe::Await(int16_t events) {
  constexpr int kSpellMilliseconds = 100;
  pollfd waited = {.fd = socket_, .events = events};
  while (poll(&waited, 1, kSpellMilliseconds) <= 0) DRAFTD_RETURN_IF_ERROR(check_());
  return absl::OkStatus();
}

}  // namespace draftd::grammar
