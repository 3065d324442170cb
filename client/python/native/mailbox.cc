#include "client/python/native/mailbox.h"

#include <utility>

namespace draftd::python {

std::optional<uint64_t> Mailbox::AwaitChange(uint64_t known) {
  std::unique_lock lock(mutex_);
  stream_changed_.wait(lock, [&] { return ended_ || stream_ != known; });
  return ended_ ? std::nullopt : std::optional(stream_);
}

std::optional<std::string> Mailbox::AwaitStep(uint64_t stream) {
  std::unique_lock lock(mutex_);
  const auto given_up = [&] { return ended_ || stream_ != stream; };
  step_posted_.wait(lock, [&] { return given_up() || step_; });
  return given_up() ? std::nullopt : std::exchange(step_, std::nullopt);
}

void Mailbox::Deliver(uint64_t stream, std::string reply) {
  const std::lock_guard lock(mutex_);
  if (stream != stream_) return;
  reply_ = std::move(reply);
  replied_at_ = core::Clock::now();
  arrived_.notify_one();
}

void Mailbox::Fail(uint64_t stream, core::Error cause) {
  const std::lock_guard lock(mutex_);
  if (stream != stream_) return;
  failure_ = std::move(cause);
  arrived_.notify_one();
}

void Mailbox::End() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  stream_changed_.notify_all();
  step_posted_.notify_all();
}

void MailboxTransport::Send(std::string_view step) {
  std::string copy(step);
  const std::lock_guard lock(box_->mutex_);
  if (box_->stream_ == 0) {
    box_->stream_ = ++box_->last_stream_;
    box_->stream_changed_.notify_all();
  }
  box_->step_ = std::move(copy);
  box_->step_posted_.notify_all();
}

core::Arrival MailboxTransport::Receive(std::string& reply, core::Deadline deadline) {
  std::unique_lock lock(box_->mutex_);
  box_->arrived_.wait_until(lock, deadline, [&] { return box_->reply_ || !box_->failure_.ok(); });
  if (!box_->reply_) return {.error = box_->failure_};
  reply = *std::exchange(box_->reply_, std::nullopt);
  return core::Arrival::Reply(box_->replied_at_);
}

void MailboxTransport::Close() {
  const std::lock_guard lock(box_->mutex_);
  box_->stream_ = 0;
  box_->step_ = box_->reply_ = std::nullopt;
  box_->failure_ = {};
  box_->stream_changed_.notify_all();
  box_->step_posted_.notify_all();
}

}  // namespace draftd::python
