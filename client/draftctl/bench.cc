#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <latch>

#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "client/draftctl/bench_client.h"
#include "client/draftctl/disturber.h"
#include "client/draftctl/from_flags.h"

namespace draftd::ctl {
namespace {

constexpr int kWarmUpSteps = 20;
// Steps and echoes take turns of this many, so that both meet the machine in the same state.
constexpr int kTurn = 100;

using Results = std::vector<Samples>;  // One for each client.

class Fleet {
 public:
  Fleet(const client::Connection& connection, const BenchCommand& command, const v1::Open& settings,
        const trace::Text& text) {
    for (int i = 0; i < command.clients; ++i) {
      clients_.emplace_back(connection, command, settings, text, i);
    }
  }

  // Has all the clients do `action` so many times, side by side. Returns the seconds that it took.
  template <typename Action>
  absl::StatusOr<double> Repeat(int times, Results& results, Action action) {
    results.resize(clients_.size());
    std::latch start(std::ssize(clients_) + 1);
    std::vector<std::future<absl::Status>> threads;
    threads.reserve(clients_.size());
    for (size_t i = 0; i < clients_.size(); ++i) {
      threads.push_back(std::async(std::launch::async, [&, i] {
        start.arrive_and_wait();
        for (int n = 0; n < times; ++n) DRAFTD_RETURN_IF_ERROR(action(clients_[i], results[i]));
        return absl::OkStatus();
      }));
    }
    const Stopwatch watch;
    start.count_down();
    absl::Status status;
    for (auto& thread : threads) status.Update(thread.get());
    DRAFTD_RETURN_IF_ERROR(status);
    return std::chrono::duration<double>(watch.elapsed()).count();
  }

  absl::StatusOr<double> Steps(int count, Results& results, bool timed = false) {
    return Repeat(count, results,
                  [&](BenchClient& one, Samples& samples) { return one.Step(samples, timed); });
  }

  absl::StatusOr<double> Echoes(int count, Results& results) {
    return Repeat(count, results, std::mem_fn(&BenchClient::Echo));
  }

  // Each part of a run starts from the same histories.
  absl::Status Restart() {
    Results unused;
    DRAFTD_RETURN_IF_ERROR(
        Repeat(1, unused, [](BenchClient& one, Samples&) { return one.Open(); }).status());
    DRAFTD_RETURN_IF_ERROR(Steps(kWarmUpSteps, unused).status());
    return Echoes(kWarmUpSteps, unused).status();
  }

  BenchClient& first() { return clients_.front(); }

 private:
  std::deque<BenchClient> clients_;
};

double Tenths(double value) { return std::round(value * 10) / 10; }

double Percentile(const Results& results, Micros Samples::*kind, size_t percent) {
  Micros all;
  for (const Samples& samples : results) {
    all.insert(all.end(), (samples.*kind).begin(), (samples.*kind).end());
  }
  std::ranges::sort(all);
  return Tenths(all[all.size() * percent / 100]);
}

Report Spread(const Results& results, Micros Samples::*kind) {
  return {{"p50", Percentile(results, kind, 50)}, {"p99", Percentile(results, kind, 99)}};
}

absl::Status MeasureRoundTrips(const BenchCommand& command, Fleet& fleet, Report& report) {
  DRAFTD_RETURN_IF_ERROR(fleet.Restart());
  Results results;
  double seconds = 0;
  for (int done = 0; done < command.steps; done += kTurn) {
    const int count = std::min(kTurn, command.steps - done);
    DRAFTD_ASSIGN_OR_RETURN(const double turn_seconds, fleet.Steps(count, results));
    seconds += turn_seconds;
    DRAFTD_RETURN_IF_ERROR(fleet.Echoes(count, results).status());
  }
  const double rows = static_cast<double>(command.steps) * command.batch * command.clients;
  int64_t drafted = 0;
  int64_t not_ready = 0;
  for (const Samples& samples : results) {
    drafted += samples.drafted;
    not_ready += samples.not_ready;
  }
  report.update({{"transport", fleet.first().on_lane() ? "lane" : "grpc"},
                 {"request_bytes", fleet.first().request_bytes()},
                 {"reply_bytes", fleet.first().reply_bytes()},
                 {"tokens_per_draft", Tenths(static_cast<double>(drafted) / rows)},
                 {"not_ready", not_ready},
                 {"request_steps_per_second", std::llround(rows / seconds)},
                 {"step_us", Spread(results, &Samples::steps)},
                 {"echo_us", Spread(results, &Samples::echoes)},
                 {"over_echo_us", Tenths(Percentile(results, &Samples::steps, 50) -
                                         Percentile(results, &Samples::echoes, 50))}});
  return absl::OkStatus();
}

// Apart from the round trips, which timing the kernels would slow.
absl::Status MeasureSplit(const BenchCommand& command, Fleet& fleet, Report& report) {
  Results results;
  DRAFTD_RETURN_IF_ERROR(
      fleet.Steps(std::min(command.steps, kTurn), results, /*timed=*/true).status());
  report["split_us"] = {{"queue", Percentile(results, &Samples::queue, 50)},
                        {"host", Percentile(results, &Samples::host, 50)},
                        {"copies", Percentile(results, &Samples::copies, 50)},
                        {"kernels", Percentile(results, &Samples::kernels, 50)}};
  return absl::OkStatus();
}

absl::Status MeasureDisturbed(const BenchCommand& command, Fleet& fleet, Disturber disturber,
                              Report& report) {
  Results results;
  DRAFTD_RETURN_IF_ERROR(fleet.Steps(command.steps, results).status());
  DRAFTD_ASSIGN_OR_RETURN(const Disturber::Counts counts, disturber.Stop());
  report["disturbed"] = {{"step_us", Spread(results, &Samples::steps)},
                         {"prompts", counts.prompts},
                         {"loads", counts.loads}};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> Bench(const GlobalFlags& global, const BenchCommand& command) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::Open settings, OpenSettings(global, command.draft));
  DRAFTD_ASSIGN_OR_RETURN(const trace::Text text, command.traces.empty()
                                                      ? trace::Text::MadeUp()
                                                      : trace::Text::Read(command.traces));
  DRAFTD_RETURN_IF_ERROR(CheckCorpus(global, command.draft));
  const client::Connection connection = Connect(global);
  DRAFTD_ASSIGN_OR_RETURN(const v1::GetInfoReply info, connection.GetInfo());
  Report report = {{"device", info.device()},
                   {"batch", command.batch},
                   {"context", command.context},
                   {"clients", command.clients},
                   {"pause_us", command.pause_us}};
  Fleet fleet(connection, command, settings, text);
  DRAFTD_RETURN_IF_ERROR(MeasureRoundTrips(command, fleet, report));
  DRAFTD_RETURN_IF_ERROR(MeasureSplit(command, fleet, report));
  if (command.disturb) {
    DRAFTD_RETURN_IF_ERROR(fleet.Restart());
    DRAFTD_RETURN_IF_ERROR(
        MeasureDisturbed(command, fleet, Disturber(connection, settings, text), report));
  }
  return report;
}

}  // namespace draftd::ctl
