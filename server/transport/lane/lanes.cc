#include "server/transport/lane/lanes.h"

#include <openssl/crypto.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/random_id.h"
#include "base/status_macros.h"
#include "base/unix_socket.h"
#include "server/core/checks.h"
#include "server/transport/descriptors.h"

namespace draftd::transport {
namespace {

// All lanes together take at most this part of the memory budget.
constexpr size_t kBudgetParts = 16;

std::string RandomHex() { return absl::StrCat(absl::Hex(RandomId(), absl::kZeroPad16)); }

absl::Status NoDescriptor() {
  return absl::ResourceExhaustedError("the daemon is near its limit on open files");
}

// A daemon that was killed between an offer and its answer has left that offer's socket behind.
void RemoveOldOffers(const std::string& socket_path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path prefix = fs::absolute(lane::PathAddress(socket_path, lane::kNamePrefix), ignored);
  for (const fs::directory_entry& entry : fs::directory_iterator(prefix.parent_path(), ignored)) {
    if (entry.path().native().starts_with(prefix.native()) && entry.is_socket(ignored)) {
      fs::remove(entry, ignored);
    }
  }
}

}  // namespace

LaneOffer::~LaneOffer() {
  if (!path_.empty()) unlink(path_.c_str());
}

void LaneOffer::ToWire(v1::LaneReply& wire) const {
  wire.set_name(name_);
  wire.set_ticket(ticket_);
}

FileDescriptor LaneOffer::FindTicket() const {
  // Any local process can connect, so strangers may be in the queue too.
  constexpr int kMostConnections = 16;
  std::string sent(ticket_.size(), '\0');
  for (const FileDescriptor& listener : listeners_) {
    for (int i = 0; i < kMostConnections; ++i) {
      FileDescriptor connection(
          accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!connection.valid()) break;
      if (recv(connection.get(), sent.data(), sent.size(), 0) == std::ssize(sent) &&
          CRYPTO_memcmp(sent.data(), ticket_.data(), sent.size()) == 0) {
        return connection;
      }
    }
  }
  return FileDescriptor();
}

Lanes::Lanes(Coordinator& coordinator, const Options& options)
    : coordinator_(coordinator),
      options_(options),
      places_(static_cast<int64_t>(coordinator.limits().memory_bytes / kBudgetParts /
                                   sizeof(lane::Memory))) {}

absl::Status Lanes::Start(const std::string& socket_path) {
  socket_path_ = socket_path;
  if (!socket_path.empty()) RemoveOldOffers(socket_path);
  stop_ = FileDescriptor(eventfd(0, EFD_CLOEXEC));
  return stop_.valid() ? absl::OkStatus() : FileError("create", "an eventfd");
}

void Lanes::Stop() {
  stopped_ = true;
  eventfd_write(stop_.get(), 1);
}

absl::StatusOr<std::unique_ptr<LaneOffer>> Lanes::Offer() const {
  if (!options_.enabled) return absl::FailedPreconditionError("the daemon runs with --no-lanes");
  std::unique_ptr<LaneOffer> offer(new LaneOffer());
  offer->name_ = lane::kNamePrefix + RandomHex() + lane::NameSuffix(geteuid());
  offer->ticket_ = RandomHex() + RandomHex();
  const FileDescriptor& abstract =
      offer->listeners_.emplace_back(ListenUnix(lane::AbstractAddress(offer->name_), 0));
  if (!abstract.valid()) return FileError("listen on", offer->name_);
  if (IsReserved(abstract.get())) return NoDescriptor();
  if (socket_path_.empty()) return offer;
  // Most clients can do without this one, so it is no error if the path is too long for a socket.
  const std::string path = lane::PathAddress(socket_path_, offer->name_);
  if (FileDescriptor listener = ListenUnix(path, options_.socket_mode); listener.valid()) {
    offer->path_ = path;
    offer->listeners_.push_back(std::move(listener));
  }
  return offer;
}

absl::StatusOr<Lane> Lanes::Grant(const LaneOffer& offer) {
  FileDescriptor connection = offer.FindTicket();
  if (!connection.valid())
    return absl::NotFoundError("the ticket has not come on the offer's socket");
  if (IsReserved(connection.get())) return NoDescriptor();
  Slots::Hold place = places_.Take(1);
  if (!place) return LimitReached(places_.limit(), "lanes, which --memory sets");
  DRAFTD_ASSIGN_OR_RETURN(MemoryBudget::Charge charge,
                          coordinator_.ChargeBuffer(sizeof(lane::Memory)));
  std::optional<lane::End> end = lane::End::ForDaemon(std::move(connection));
  if (!end) return FileError("share", "a lane's memory");
  return Lane{std::move(place), std::move(charge), *std::move(end)};
}

}  // namespace draftd::transport
