#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"

namespace draftd::ctl {
namespace {

using Activity = v1::InspectReply::Activity;

// What the daemon says at one moment. A frame shows what has happened between two of them.
struct Sample {
  static absl::StatusOr<Sample> Take(const GlobalFlags& global) {
    const client::Connection connection = Connect(global);
    Sample sample;
    DRAFTD_ASSIGN_OR_RETURN(sample.info, connection.GetInfo());
    DRAFTD_ASSIGN_OR_RETURN(sample.corpora, connection.ListCorpora(global.tenant));
    DRAFTD_ASSIGN_OR_RETURN(sample.totals, connection.Inspect({}));
    sample.time = std::chrono::steady_clock::now();
    return sample;
  }

  v1::GetInfoReply info;
  v1::ListReply corpora;
  v1::InspectReply totals;
  std::chrono::steady_clock::time_point time;
};

// Nothing if the client has begun again since, as it does after a restart or the end of its lease.
const Activity& EarlierActivity(const Sample& before, const Sample& now,
                                const v1::InspectReply::Client& client) {
  const auto& clients = before.totals.clients();
  const auto found = std::ranges::find(clients, client.id(), &v1::InspectReply::Client::id);
  const bool same = before.info.instance_id() == now.info.instance_id() && found != clients.end() &&
                    found->activity().steps() <= client.activity().steps();
  return same ? found->activity() : Activity::default_instance();
}

Report Ratio(uint64_t part, uint64_t whole) {
  return whole == 0 ? Report() : Report(static_cast<double>(part) / static_cast<double>(whole));
}

// The microseconds within which that share of the steps between the two were answered.
Report StepTime(const Activity& before, const Activity& now, double share) {
  const double wanted = share * static_cast<double>(now.steps() - before.steps());
  uint64_t seen = 0;
  for (int i = 0; i < now.step_times_size() && wanted > 0; ++i) {
    seen += now.step_times(i) - (i < before.step_times_size() ? before.step_times(i) : 0);
    if (static_cast<double>(seen) >= wanted) return std::lround(std::exp2(i / 4.0));
  }
  return {};
}

Report ClientReport(const v1::InspectReply::Client& client, const Activity& before,
                    double seconds) {
  const Activity& now = client.activity();
  const auto rate = [&](uint64_t count) {
    return std::lround(static_cast<double>(count) / seconds);
  };
  const uint64_t appends = now.appends() - before.appends();
  const uint64_t tokens = now.appended_tokens() - before.appended_tokens();
  return {{"id", client.id()},
          {"requests", client.requests()},
          {"steps/s", rate(now.steps() - before.steps())},
          {"tokens/s", rate(tokens)},
          {"tokens_per_step", Ratio(tokens, appends)},
          {"draft_length", Ratio(now.drafted_tokens() - before.drafted_tokens(), appends)},
          {"p50_us", StepTime(before, now, 0.5)},
          {"p99_us", StepTime(before, now, 0.99)},
          {"errors", now.row_errors() - before.row_errors()}};
}

Report Frame(const Sample& before, const Sample& now) {
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  Report clients = Report::array();
  for (const auto& client : now.totals.clients()) {
    clients.push_back(ClientReport(client, EarlierActivity(before, now, client), seconds));
  }
  Report corpora = Report::array();
  for (const v1::CorpusInfo& corpus : now.corpora.corpora()) {
    corpora.push_back(
        {{"name", corpus.name()}, {"tokens", corpus.tokens()}, {"bytes", corpus.bytes()}});
  }
  return {{"version", now.info.version()},
          {"device", now.info.device()},
          {"used_bytes", now.totals.used_bytes()},
          {"memory_bytes", now.info.limits().memory_bytes()},
          {"clients", clients},
          {"corpora", corpora}};
}

// So that a frame fits a terminal. The rows with the most of `key` stay.
void KeepLargest(Report& frame, const std::string& table, const char* key) {
  constexpr size_t kRows = 8;
  auto& rows = frame[table].get_ref<Report::array_t&>();
  if (rows.size() <= kRows) return;
  std::ranges::stable_sort(rows, [&](const Report& a, const Report& b) { return a[key] > b[key]; });
  const size_t hidden = rows.size() - kRows;
  rows.resize(kRows);
  frame[table + "_not_shown"] = hidden;
}

}  // namespace

absl::StatusOr<Report> Top(const GlobalFlags& global, const TopCommand& command) {
  const bool redraws = !global.json && isatty(STDOUT_FILENO) != 0;
  DRAFTD_ASSIGN_OR_RETURN(Sample before, Sample::Take(global));
  for (int64_t frames = 0; !command.count || frames < *command.count; ++frames) {
    std::this_thread::sleep_for(std::chrono::duration<double>(command.interval_seconds));
    // The view outlives a restart of the daemon.
    absl::StatusOr<Sample> now = Sample::Take(global);
    Report frame =
        now.ok() ? Frame(before, *now) : Report{{"error", std::string(now.status().message())}};
    if (redraws && now.ok()) {
      KeepLargest(frame, "clients", "tokens/s");
      KeepLargest(frame, "corpora", "bytes");
    }
    if (now.ok()) before = *std::move(now);
    std::cout << (redraws ? "\x1b[H\x1b[J" : frames > 0 && !global.json ? "\n" : "");
    Print(frame, global.json);
    if (!std::cout.flush()) break;
  }
  return Report();
}

}  // namespace draftd::ctl
