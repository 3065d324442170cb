// One client of a benchmark: an engine that takes no time to verify.
#pragma once

#include <random>
#include <vector>

#include "client/draftctl/commands.h"
#include "client/trace/text.h"
#include "client/transport/async_stream.h"
#include "draftd/session.h"

namespace draftd::ctl {

using Micros = std::vector<double>;

// One value for each message.
struct Samples {
  Micros steps, echoes;
  Micros queue, host, copies, kernels;
  int64_t drafted = 0;
  int64_t not_ready = 0;  // Rows.
};

// Each step appends 3 to 5 tokens to every request, and asks for all their drafts. It has a
// connection of its own, which steps and echoes share. Not thread-safe.
class BenchClient {
 public:
  // The command and the text must outlive this.
  BenchClient(const client::Connection& connection, const BenchCommand& command, v1::Open settings,
              const trace::Text& text, int number);

  // Opens the requests, in place of any, and returns when they are indexed.
  absl::Status Open();
  // Each waits for the command's pause first.
  absl::Status Step(Samples& samples, bool timed = false);
  absl::Status Echo(Samples& samples);

  // Of the last step, which an echo imitates.
  size_t request_bytes() { return step_.message().ByteSizeLong(); }
  size_t reply_bytes() const { return reply_.message().ByteSizeLong(); }
  bool on_lane() const { return session_.on_lane(); }

 private:
  trace::Tokens Next(int row, int count);
  absl::Status Send();
  void Pause() const;

  const client::Connection connection_;
  const BenchCommand& command_;
  const v1::Open settings_;
  const trace::Text& text_;
  const int number_;
  client::Session session_;
  client::AsyncStream<v1::EchoMessage, v1::EchoMessage> echoes_;
  std::minstd_rand random_;
  std::vector<int32_t> lengths_;
  client::Step step_;
  client::Reply reply_;
  v1::EchoMessage echo_, echoed_;
};

}  // namespace draftd::ctl
