// Times each way for an engine to get its logits masked, against a running daemon.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>
#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/random_masks.h"
#include "client/transport/async_stream.h"
#include "draftd/masker.h"
#include "draftd/session.h"
#include "draftd/v1/draftd.grpc.pb.h"
#include "kernels/mask/apply_cpu.h"

#ifdef DRAFTD_WITH_CUDA
#include "draftd/in_place_masker.h"
#include "kernels/mask/masker.h"
#endif

namespace draftd::bench {
namespace {

using client::Clock;
using Call = std::function<absl::Status()>;

constexpr int64_t kRows = 64;
constexpr int64_t kColumns = 151'936;

// The calls take turns, so that a machine's drift falls on all alike.
absl::Status Time(const std::vector<std::pair<const char*, Call>>& calls, int count = 200) {
  constexpr int kWarmUps = 10;
  std::vector<std::vector<double>> micros(calls.size());
  for (int round = -kWarmUps; round < count; ++round) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const auto start = Clock::now();
      DRAFTD_RETURN_IF_ERROR(calls[i].second());
      const std::chrono::duration<double, std::micro> time = Clock::now() - start;
      if (round >= 0) micros[i].push_back(time.count());
    }
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    std::ranges::sort(micros[i]);
    std::cout << absl::StrFormat("%-28s %9.0f %9.0f\n", calls[i].first, micros[i][count / 2],
                                 micros[i][count * 99 / 100]);
  }
  return absl::OkStatus();
}

// The logits go up and come back as the Masker would send them, but with no masks. Without
// `real_bytes` the messages only have the same sizes, and the logits are neither read nor written.
Call Echo(const client::Connection& connection, const MatrixView& logits, bool real_bytes) {
  auto stream = std::make_shared<client::AsyncStream<v1::EchoMessage, v1::EchoMessage>>(
      connection.Separate(), &v1::Drafter::Stub::PrepareAsyncEcho);
  const int64_t rows = std::max<int64_t>(1, client::kMaskChunkBytes / logits.row_bytes());
  return [=, request = v1::EchoMessage(), reply = v1::EchoMessage()]() mutable {
    for (int64_t sent = 0, received = 0; received < logits.rows;) {
      if (sent < logits.rows && stream->can_write()) {
        request.mutable_payload()->resize(logits.Rows(sent, rows).bytes());
        if (real_bytes) {
          std::memcpy(request.mutable_payload()->data(), logits.Row(sent),
                      request.payload().size());
        }
        stream->Write(request);
        sent += rows;
      }
      DRAFTD_RETURN_IF_ERROR(stream->Progress(Clock::now() + connection.timeout()));
      if (!stream->TakeReply(reply)) continue;
      if (real_bytes) {
        std::memcpy(logits.Row(received), reply.payload().data(), reply.payload().size());
      }
      received += rows;
    }
    return absl::OkStatus();
  };
}

// One request's steps, alone and then while another thread makes `bulk` calls without a pause.
absl::Status TimeSteps(const client::Connection& connection, const Call& bulk) {
  client::Session session(connection, "bench");
  client::Step step;
  client::Reply reply;
  step.Open(1, std::vector{1, 2, 3, 4, 1, 2});
  DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
  step.Clear();
  step.Draft(1);
  const Call send = [&] { return session.Send(step, reply, connection.timeout()); };
  DRAFTD_RETURN_IF_ERROR(Time({{"a step, alone", send}}, 5000));
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && bulk().ok()) {
    }
  });
  return Time({{"a step, beside streaming", send}}, 5000);
}

absl::Status TimeInPlace([[maybe_unused]] const client::Connection& connection,
                         [[maybe_unused]] const MatrixView& masks) {
#ifdef DRAFTD_WITH_CUDA
  DRAFTD_ASSIGN_OR_RETURN(const Matrix logits, Matrix::OnGpu(Dtype::kBfloat16, kRows, kColumns));
  void* const buffers[] = {logits.view().data};
  DRAFTD_ASSIGN_OR_RETURN(const auto in_place, client::InPlaceMasker::Create(connection, buffers));
  const auto linked = mask::MakeCudaMasker(logits.view().device.device_id);
  const Call call = [&] {
    return in_place
        ->Mask(*BorrowedTensor(logits.view()), *BorrowedTensor(masks), nullptr,
               {.fall_back = false})
        .status();
  };
  DRAFTD_RETURN_IF_ERROR(Time({{"in place", call}}));
  const Call apply = [&] { return linked->Apply({logits.view(), masks}); };
  return Time({{"linked, GPU", apply}});
#else
  return absl::FailedPreconditionError("this build was made without the CUDA toolkit");
#endif
}

absl::Status Run(const client::Connection& connection, bool in_place) {
  DRAFTD_ASSIGN_OR_RETURN(const Matrix logits, Matrix::OnHost(Dtype::kBfloat16, kRows, kColumns));
  std::memset(logits.view().data, 0x3f, logits.view().bytes());
  DRAFTD_ASSIGN_OR_RETURN(const Matrix masks, RandomMasks(kRows, kColumns, 50));
  client::Masker masker(connection);
  const Call streamed = [&] {
    return masker
        .Mask(*BorrowedTensor(logits.view()), *BorrowedTensor(masks.view()),
              {.timeout = connection.timeout(), .fall_back = false})
        .status();
  };
  std::cout << "                                p50 us    p99 us\n";
  DRAFTD_RETURN_IF_ERROR(Time({{"echo of their size", Echo(connection, logits.view(), false)},
                               {"echo of the logits", Echo(connection, logits.view(), true)},
                               {"streamed", streamed}}));
  const Call linked = [&] { return mask::ApplyOnCpu({logits.view(), masks.view()}); };
  DRAFTD_RETURN_IF_ERROR(Time({{"linked, CPU", linked}}));
  if (in_place) DRAFTD_RETURN_IF_ERROR(TimeInPlace(connection, masks.view()));
  return TimeSteps(connection, streamed);
}

}  // namespace
}  // namespace draftd::bench

int main(int argc, char** argv) {
  std::string server = draftd::client::kDefaultAddress;
  bool in_place = false;
  CLI::App app("Times masking bfloat16 logits, of which half are allowed, by each path.");
  app.option_defaults()->always_capture_default();
  app.add_option("--server", server);
  app.add_flag("--in-place", in_place, "Also the paths for logits on the daemon's GPU");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = draftd::bench::Run(draftd::client::Connection(server), in_place);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
