// One client of a daemon: its id, its sequence numbers and its stream of steps.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "draftd/connection.h"
#include "draftd/step.h"

namespace draftd::client {

namespace core {
class Transport;
}  // namespace core

// Not thread-safe. It starts no thread: each step is sent and awaited by the caller.
class Session {
 public:
  // The client id is `name` and a random suffix, so that no two sessions share requests.
  Session(Connection connection, const std::string& name);
  // Closes the session's requests if the daemon answers promptly. Otherwise their lease does.
  ~Session();

  // Sends the step, and waits at most `timeout` for the reply. Rows that failed are listed in the
  // reply, and are not an error here.
  //
  // After DEADLINE_EXCEEDED or UNAVAILABLE the step may or may not have been applied, but it cannot
  // be applied after a later one. The session remains usable: send the same appends again. If
  // the reply's instance_id has changed, the daemon has restarted and no request is open.
  absl::Status Send(Step& step, Reply& reply, std::chrono::microseconds timeout);

  // Send in two halves. Await can be called again after DEADLINE_EXCEEDED, and Start gives up on a
  // step that is unanswered. One that is larger than the socket's buffer finishes going out during
  // Await.
  void Start(Step& step);
  absl::Status Await(Reply& reply, Deadline deadline);
  // Gives up on the step that was started.
  void Reset();

  const std::string& client_id() const { return client_id_; }
  // Whether steps go through shared memory at present. The first two of a stream never do.
  bool on_lane() const;

 private:
  std::string client_id_;
  uint64_t sequence_ = 0;
  bool awaited_ = false;  // Whether a reply is owed.
  int draft_rows_ = 0;    // In the step that was started.
  std::unique_ptr<core::Transport> transport_;
  bool connected_ = false;  // Not before the first step, nor after a failure.
  std::string bytes_;       // Of a message.
};

}  // namespace draftd::client
