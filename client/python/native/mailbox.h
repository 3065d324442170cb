// Python's gRPC transport, as the client core sees it.
//
// grpcio is in an engine's process anyway, and a second gRPC could not be linked into an extension.
// So Python threads (_grpcio.py) carry the messages, and meet the core here. The core never calls
// Python, and so keeps its deadlines whoever holds the interpreter's lock.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/core/transport.h"

namespace draftd::python {

namespace core = client::core;

// Streams are numbered from 1, and 0 is none. What is said about one that has been given up is
// ignored. Thread-safe.
class Mailbox {
 public:
  // Waits until the core wants another stream than `known`, and returns it. Nothing after End.
  std::optional<uint64_t> AwaitChange(uint64_t known);
  // Waits for the stream's next message. Nothing once it has been given up.
  std::optional<std::string> AwaitStep(uint64_t stream);
  void Deliver(uint64_t stream, std::string reply);
  void Fail(uint64_t stream, core::Error cause);
  // Lets the Python threads go, for good.
  void End();

 private:
  friend class MailboxTransport;

  std::mutex mutex_;
  std::condition_variable stream_changed_;
  std::condition_variable step_posted_;
  std::condition_variable arrived_;
  bool ended_ = false;
  uint64_t last_stream_ = 0;
  uint64_t stream_ = 0;
  std::optional<std::string> step_;
  std::optional<std::string> reply_;
  core::Clock::time_point replied_at_;
  core::Error failure_;
};

class MailboxTransport final : public core::Transport {
 public:
  explicit MailboxTransport(std::shared_ptr<Mailbox> mailbox) : box_(std::move(mailbox)) {}
  ~MailboxTransport() override { box_->End(); }

  void Send(std::string_view step) override;
  core::Arrival Receive(std::string& reply, core::Deadline deadline) override;
  void Close() override;

 private:
  const std::shared_ptr<Mailbox> box_;
};

}  // namespace draftd::python
