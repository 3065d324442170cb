#include "client/draftctl/bench_client.h"

#include <thread>
#include <utility>

#include "base/stopwatch.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::ctl {
namespace {

double ToMicros(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

}  // namespace

BenchClient::BenchClient(const client::Connection& connection, const BenchCommand& command,
                         v1::Open settings, const trace::Text& text, int number)
    : connection_(connection.Separate()),
      command_(command),
      settings_(std::move(settings)),
      text_(text),
      number_(number),
      session_(connection_, "bench"),
      echoes_(connection_, &v1::Drafter::Stub::PrepareAsyncEcho),
      random_(number + 1) {}

absl::Status BenchClient::Open() {
  const int rows_per_step = std::max(1, (1 << 20) / command_.context);
  lengths_.assign(command_.batch, 0);
  for (int row = 0; row < command_.batch;) {
    step_.Clear();
    for (const int end = std::min(command_.batch, row + rows_per_step); row < end; ++row) {
      v1::Open& open = step_.Open(row, Next(row, command_.context));
      open.MergeFrom(settings_);
      open.set_replace(true);
    }
    step_.message().set_wait(true);
    DRAFTD_RETURN_IF_ERROR(Send());
  }
  return absl::OkStatus();
}

absl::Status BenchClient::Step(Samples& samples, bool timed) {
  step_.Clear();
  for (int row = 0; row < command_.batch; ++row) {
    const int32_t offset = lengths_[row];
    step_.Append(row, offset, Next(row, 3 + static_cast<int>(random_() % 3)));
    step_.Draft(row);
  }
  step_.message().set_timed(timed);
  Pause();
  const Stopwatch watch;
  DRAFTD_RETURN_IF_ERROR(Send());
  samples.steps.push_back(ToMicros(watch.elapsed().count()));
  const v1::StepReply& reply = reply_.message();
  samples.drafted += reply.drafts().tokens_size();
  samples.not_ready += std::ranges::count(reply.drafts().sources(), v1::SOURCE_NOT_READY);
  if (!timed) return absl::OkStatus();
  samples.queue.push_back(ToMicros(reply.times().queue()));
  samples.host.push_back(ToMicros(reply.times().host()));
  samples.copies.push_back(ToMicros(reply.times().copies()));
  samples.kernels.push_back(ToMicros(reply.times().kernels()));
  return absl::OkStatus();
}

absl::Status BenchClient::Echo(Samples& samples) {
  echo_.mutable_payload()->resize(request_bytes());
  echo_.set_reply_bytes(reply_bytes());
  Pause();
  const Stopwatch watch;
  echoes_.Write(echo_);
  DRAFTD_RETURN_IF_ERROR(echoes_.Await(echoed_, client::Clock::now() + connection_.timeout()));
  samples.echoes.push_back(ToMicros(watch.elapsed().count()));
  return absl::OkStatus();
}

trace::Tokens BenchClient::Next(int row, int count) {
  const int32_t offset = std::exchange(lengths_[row], lengths_[row] + count);
  return text_.Slice(row * command_.clients + number_, command_.batch * command_.clients, offset,
                     count);
}

absl::Status BenchClient::Send() {
  DRAFTD_RETURN_IF_ERROR(session_.Send(step_, reply_, connection_.timeout()));
  return reply_.FirstError();
}

void BenchClient::Pause() const {
  std::this_thread::sleep_for(std::chrono::microseconds(command_.pause_us));
}

}  // namespace draftd::ctl
