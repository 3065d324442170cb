#include "proto/lane/lane.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/poll.h"

namespace draftd::lane {
namespace {

static_assert(std::atomic<int64_t>::is_always_lock_free, "other processes share these atomics");

// A side that polls the memory looks at the socket this often, to learn if the other has died.
constexpr std::chrono::microseconds kSocketCheck(500);

// One byte, with room for one descriptor beside it.
struct DescriptorMessage {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_LEN(sizeof(int))] = {};
  msghdr header = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
};

bool SendDescriptor(const FileDescriptor& socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* const part = CMSG_FIRSTHDR(&message.header);
  part->cmsg_len = sizeof(message.control);
  part->cmsg_level = SOL_SOCKET;
  part->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(part), &descriptor, sizeof(descriptor));
  return sendmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

FileDescriptor ReceiveDescriptor(const FileDescriptor& socket) {
  DescriptorMessage message;
  int descriptor = -1;
  if (recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) == 1) {
    const cmsghdr* const part = CMSG_FIRSTHDR(&message.header);
    if (part != nullptr && part->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&descriptor, CMSG_DATA(part), sizeof(descriptor));
    }
  }
  return FileDescriptor(descriptor);
}

}  // namespace

std::optional<End> End::ForDaemon(FileDescriptor socket) {
  const FileDescriptor file(memfd_create("draftd-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // Memory that a client could shrink would end the daemon with SIGBUS.
  if (!file.valid() || ftruncate(file.get(), sizeof(Memory)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return std::nullopt;
  }
  Mapping memory = Map(file);
  if (!memory || !SendDescriptor(socket, file.get())) return std::nullopt;
  return End(std::move(socket), std::move(memory), /*is_daemon=*/true);
}

std::optional<End> End::ForClient(FileDescriptor socket) {
  const FileDescriptor file = ReceiveDescriptor(socket);
  struct stat status = {};
  if (fstat(file.get(), &status) != 0) return std::nullopt;
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (status.st_size != sizeof(Memory) || seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    errno = EPROTO;
    return std::nullopt;
  }
  Mapping memory = Map(file);
  if (!memory) return std::nullopt;
  return End(std::move(socket), std::move(memory), /*is_daemon=*/false);
}

End::Mapping End::Map(const FileDescriptor& file) {
  // Populated, or the first steps would pay for its page faults.
  void* const start = mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_POPULATE, file.get(), 0);
  return Mapping(start == MAP_FAILED ? nullptr : static_cast<Memory*>(start));
}

void End::Unmap::operator()(Memory* memory) const { munmap(memory, sizeof(Memory)); }

End::End(FileDescriptor socket, Mapping memory, bool is_daemon)
    : socket_(std::move(socket)),
      memory_(std::move(memory)),
      in_(is_daemon ? &memory_->requests : &memory_->replies),
      out_(is_daemon ? &memory_->replies : &memory_->requests) {}

End::~End() {
  if (socket_.valid()) shutdown(socket_.get(), SHUT_RDWR);
}

void End::Send(std::string_view message) {
  std::ranges::copy(message, out_->bytes);
  Publish(static_cast<uint32_t>(message.size()));
}

void End::Notify() {
  ++out_->notices;
  Ring();
}

void End::Publish(uint32_t size) {
  out_->size.store(size, std::memory_order_relaxed);
  out_->written_at.store(Clock::now().time_since_epoch().count(), std::memory_order_relaxed);
  out_->messages = ++sent_;
  Ring();
}

// If this fails, the socket is full of rings already or the reader has gone.
void End::Ring() {
  if (out_->reader_asleep != 0) send(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

Event End::Receive(std::string& message, Clock::time_point poll_until, Clock::time_point deadline,
                   int cancel) {
  poll_until = std::min(poll_until, deadline);
  const auto has_news = [this] { return HasNews(); };
  while (!PollUntil(std::min(poll_until, Clock::now() + kSocketCheck), has_news)) {
    const bool sleeps = Clock::now() >= poll_until;
    if (sleeps) in_->reader_asleep = 1;
    const bool open = HasNews() || Sleep(sleeps ? deadline : Clock::time_point(), cancel);
    if (sleeps) in_->reader_asleep = 0;
    // What the other side wrote before it left still counts.
    if (HasNews()) break;
    if (!open) return Event::kClosed;
    if (Clock::now() >= deadline) return Event::kNone;
  }
  return TakeNews(message);
}

Clock::time_point End::written_at() const {
  return Clock::time_point(Clock::duration(in_->written_at.load(std::memory_order_relaxed)));
}

bool End::HasNews() const { return in_->messages != received_ || in_->notices != notices_; }

Event End::TakeNews(std::string& message) {
  // A notice first: it was given before any message that is waiting.
  if (const uint32_t notices = in_->notices; notices != notices_) {
    notices_ = notices;
    return Event::kNotice;
  }
  if (in_->messages != ++received_) return Event::kClosed;
  const uint32_t size = in_->size.load(std::memory_order_relaxed);
  if (size == kOnStream) return Event::kOnStream;
  if (size > kCapacity) return Event::kClosed;
  message.assign(in_->bytes, size);
  return Event::kMessage;
}

bool End::Sleep(Clock::time_point deadline, int cancel) {
  const int64_t nanoseconds = std::max(deadline - Clock::now(), Clock::duration(0)).count();
  const timespec timeout = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  pollfd watched[] = {{socket_.get(), POLLIN}, {cancel, POLLIN}};
  if (ppoll(watched, 2, &timeout, nullptr) <= 0) return true;
  if (watched[1].revents != 0) return false;
  char rings[64];
  const ssize_t count = recv(socket_.get(), rings, sizeof(rings), MSG_DONTWAIT);
  return count > 0 || (count < 0 && errno == EAGAIN);
}

}  // namespace draftd::lane
