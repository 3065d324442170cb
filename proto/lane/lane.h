// A lane: shared memory through which a client on the daemon's host exchanges steps with it.
//
// draftd.proto says how a client gets one. It then holds a memfd with a `Memory` in it, and a Unix
// socket. The messages are the serialised StepRequest and StepReply, one reply for each request.
// This file needs no library, since the Python extension is built from it too.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"

namespace draftd::lane {

using Clock = std::chrono::steady_clock;

inline constexpr size_t kCapacity = 256 << 10;
// In place of a size. The message is too large for the lane, and comes over the gRPC stream. So
// does the reply to such a request, with no word on the lane.
inline constexpr uint32_t kOnStream = UINT32_MAX;

// One direction. Its writer fills in a message, and then adds one to `messages`.
struct Channel {
  alignas(64) std::atomic<uint32_t> messages;
  std::atomic<uint32_t> size;
  std::atomic<int64_t> written_at;  // Nanoseconds of CLOCK_MONOTONIC.
  // The client adds one to say that a step is coming, and so the daemon should stay awake.
  std::atomic<uint32_t> notices;
  // While the reader has this set, the writer follows each change with a byte on the socket. A
  // futex would wake it as fast, but would not tell it that the other side has died.
  alignas(64) std::atomic<uint32_t> reader_asleep;
  alignas(64) char bytes[kCapacity];
};

struct Memory {
  Channel requests;
  Channel replies;
};

enum class Event : uint8_t {
  kNone,      // The time ran out.
  kMessage,   // It has been copied out.
  kOnStream,  // The next message is on the gRPC stream.
  kNotice,
  kClosed,  // The other side has gone, or has broken the rules above.
};

// One side of a lane. Whatever the other side does to the memory or the socket, no call reads out
// of bounds or waits past its deadline. Not thread-safe.
class End {
 public:
  // Makes the memory, seals its size, and sends it on the socket. On failure errno has the cause.
  static std::optional<End> ForDaemon(FileDescriptor socket);
  // Takes the memory from the socket, where it must be already.
  static std::optional<End> ForClient(FileDescriptor socket);

  End(End&&) = default;
  End& operator=(End&&) = default;
  // The other side sees the lane close, even if a child process has inherited the socket.
  ~End();

  // These never wait. A message has at most kCapacity bytes.
  void Send(std::string_view message);
  void SayOnStream() { Publish(kOnStream); }
  void Notify();

  // Polls until `poll_until`, and then sleeps until `deadline`. If `cancel` is a descriptor, the
  // lane counts as closed once that is readable.
  Event Receive(std::string& message, Clock::time_point poll_until, Clock::time_point deadline,
                int cancel = -1);
  // Of the last message, as the other side claims.
  Clock::time_point written_at() const;

 private:
  struct Unmap {
    void operator()(Memory* memory) const;
  };
  using Mapping = std::unique_ptr<Memory, Unmap>;

  static Mapping Map(const FileDescriptor& file);
  End(FileDescriptor socket, Mapping memory, bool is_daemon);

  void Publish(uint32_t size);
  void Ring();
  bool HasNews() const;
  Event TakeNews(std::string& message);
  // Returns early for a ring or a signal. False if the lane is closed.
  bool Sleep(Clock::time_point deadline, int cancel);

  FileDescriptor socket_;
  Mapping memory_;
  Channel* in_;
  Channel* out_;
  // Private copies, since the other side can change the shared ones.
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
  uint32_t notices_ = 0;
};

// How the name of each offer begins.
inline constexpr char kNamePrefix[] = "lane-";
// How it ends. Anyone can take an abstract name, so a client checks who has.
inline std::string NameSuffix(uid_t daemon_user) { return '-' + std::to_string(daemon_user); }

inline std::string AbstractAddress(const std::string& name) { return '\0' + ("draftd." + name); }
inline std::string PathAddress(const std::string& daemon_socket, const std::string& name) {
  return daemon_socket + '.' + name;
}

}  // namespace draftd::lane
