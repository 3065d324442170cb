#include "server/transport/grpc/listener.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <chrono>
#include <set>

#include "base/catching.h"
#include "base/escape.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "server/transport/descriptors.h"

namespace draftd::transport {
namespace {

// It is at the same place in both families.
in_port_t& PortOf(const addrinfo& place) {
  return reinterpret_cast<sockaddr_in*>(place.ai_addr)->sin_port;
}

// Sets the port of `place`, if that is 0. On failure errno has the cause.
FileDescriptor ListenAt(addrinfo& place) {
  FileDescriptor opened(socket(place.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const auto set = [&](int level, int option, int value) {
    return setsockopt(opened.get(), level, option, &value, sizeof(value)) == 0;
  };
  // Connections inherit the options of TCP.
  const bool listens = opened.valid() && set(SOL_SOCKET, SO_REUSEADDR, 1) &&
                       set(IPPROTO_TCP, TCP_NODELAY, 1) &&
                       (place.ai_family != AF_INET6 || set(IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
                       bind(opened.get(), place.ai_addr, place.ai_addrlen) == 0 &&
                       listen(opened.get(), SOMAXCONN) == 0 &&
                       getsockname(opened.get(), place.ai_addr, &place.ai_addrlen) == 0;
  if (!listens) return FileDescriptor();
  // A keepalive cannot be sent behind a write that is stuck. Some sandboxes lack this option.
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
  return opened;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Address& address, mode_t mode) {
  std::unique_ptr<Listener> listener(new Listener());
  listener->stop_ = FileDescriptor(eventfd(0, EFD_CLOEXEC));
  if (!listener->stop_.valid()) return FileError("create", "an eventfd");
  if (address.path.empty()) {
    DRAFTD_RETURN_IF_ERROR(listener->ListenOnTcp(address));
  } else {
    listener->address_ = "unix:" + address.path;
    listener->file_.emplace(listener->address_, mode);
    DRAFTD_RETURN_IF_ERROR(listener->ListenOnPath());
  }
  return listener;
}

absl::Status Listener::ListenOnPath() {
  DRAFTD_ASSIGN_OR_RETURN(FileDescriptor socket, file_->Listen());
  sockets_.clear();
  sockets_.push_back(std::move(socket));
  return absl::OkStatus();
}

absl::Status Listener::ListenOnTcp(const Address& address) {
  const std::string asked = absl::StrCat(address.host, ":", address.port);
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const bool everywhere = host == "0.0.0.0" || host == "::";  // Either means both families.
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(everywhere ? nullptr : host.c_str(), "0", &hints, &found)) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", Escaped(asked), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> places(found, freeaddrinfo);
  in_port_t port = htons(address.port);
  std::set<std::string> seen;  // A hosts file may give an address twice.
  for (addrinfo* place = found; place != nullptr; place = place->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(place->ai_addr), place->ai_addrlen).second) continue;
    PortOf(*place) = port;
    if (FileDescriptor socket = ListenAt(*place); socket.valid()) {
      port = PortOf(*place);
      sockets_.push_back(std::move(socket));
    } else if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL) {  // As on a host with no IPv6.
      return FileError("listen on", asked);
    }
  }
  address_ = absl::StrCat(address.host, ":", ntohs(port));
  return sockets_.empty() ? FileError("listen on", asked) : absl::OkStatus();
}

void Listener::Start(Handlers handlers) {
  handlers_ = std::move(handlers);
  thread_ = std::thread([this] {
    // It goes on after memory has run out, too.
    while (!Catching([this] { Run(); }).ok()) {
    }
  });
}

void Listener::Stop() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Listener::Run() {
  constexpr int kBetweenLooksMs = 1000;
  constexpr std::chrono::milliseconds kAfterFailure(50);
  while (true) {
    std::vector<pollfd> watched = {{stop_.get(), POLLIN}};
    for (const FileDescriptor& socket : sockets_) watched.push_back({socket.get(), POLLIN});
    bool failed = poll(watched.data(), watched.size(), kBetweenLooksMs) < 0;
    if (watched[0].revents != 0) return;
    for (size_t i = 0; i < sockets_.size(); ++i) {
      if (watched[i + 1].revents != 0) failed |= !Accept(sockets_[i]);
    }
    // Cleaners remove files in /tmp, and systemd removes a user's files in /dev/shm at logout.
    if (file_ && !file_->IsInPlace()) {
      if (const absl::Status status = ListenOnPath(); !status.ok()) handlers_.on_problem(status);
    }
    if (failed) std::this_thread::sleep_for(kAfterFailure);
  }
}

bool Listener::Accept(const FileDescriptor& socket) const {
  const int connection = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0) {
    if (errno == EAGAIN || errno == ECONNABORTED) return true;
    handlers_.on_problem(FileError("accept a connection on", address_));
    return false;
  }
  if (IsReserved(connection)) {
    close(connection);
    handlers_.on_problem(absl::ResourceExhaustedError(
        "a connection was closed, since the daemon is near its limit on open files (ulimit -n)"));
  } else {
    handlers_.on_connection(connection);
  }
  return true;
}

}  // namespace draftd::transport
