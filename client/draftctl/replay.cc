#include "tools/trace/replay.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/progress_line.h"
#include "client/draftctl/report.h"
#include "draftd/session.h"
#include "tools/trace/draft_log.h"

namespace draftd::ctl {
namespace {

using Trace = std::vector<trace::Recording>;

void FillStep(const ReplayCommand& command, const v1::Open& settings, const Trace& trace,
              const trace::ReplayStep& next, client::Step& step) {
  step.Clear();
  for (const size_t id : next.opens) step.Open(id, trace[id].prompt).MergeFrom(settings);
  for (const auto& append : next.appends) step.Append(append.id, append.offset, append.tokens);
  for (const size_t id : next.drafts) step.Draft(id);
  for (const size_t id : next.closes) step.Close(id);
  if (command.threshold) step.message().mutable_drafts()->set_threshold(*command.threshold);
  if (command.token_budget) {
    step.message().mutable_drafts()->set_token_budget(*command.token_budget);
  }
  step.message().set_wait(true);
}

absl::Status CheckRows(const ReplayCommand& command, const Trace& trace,
                       const client::Reply& reply) {
  const absl::Status error = reply.FirstError();
  if (error.ok()) return absl::OkStatus();
  return {error.code(),
          absl::StrFormat("%s, line %d: %s", absl::Utf8SafeCHexEscape(command.trace),
                          trace.at(reply.message().errors(0).id()).line, error.message())};
}

absl::StatusOr<trace::ReplayCounts> Play(const GlobalFlags& global, const ReplayCommand& command,
                                         const v1::Open& settings, const Trace& trace,
                                         trace::DraftLog& log) {
  const client::Connection connection = Connect(global);
  client::Session session(connection, "replay");
  trace::Replay replay(trace, command.concurrency);
  ProgressLine progress;
  client::Step step;
  client::Reply reply;
  while (const trace::ReplayStep* next = replay.Next()) {
    FillStep(command, settings, trace, *next, step);
    DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
    DRAFTD_RETURN_IF_ERROR(CheckRows(command, trace, reply));
    for (size_t row = 0; row < next->drafts.size(); ++row) {
      const client::Draft& draft = reply.drafts()[row];
      log.Add(draft.tokens, draft.parents, draft.probabilities,
              replay.Verify(next->drafts[row], draft.tokens, draft.parents));
    }
    progress.Update([&] {
      return absl::StrFormat("%d of %d requests, %.3f tokens per step", replay.counts().requests,
                             trace.size(), replay.counts().tokens_per_step());
    });
  }
  return replay.counts();
}

Report CalibrationReport(const trace::DraftLog& log) {
  Report bins = Report::array();
  for (size_t i = 0; i < log.calibration().size(); ++i) {
    const trace::DraftLog::Bin& bin = log.calibration()[i];
    if (bin.drafted == 0) continue;
    const auto drafted = static_cast<double>(bin.drafted);
    bins.push_back({{"tenth", i},
                    {"drafted", bin.drafted},
                    {"mean_probability", bin.probability_sum / drafted},
                    {"accepted_share", static_cast<double>(bin.accepted) / drafted}});
  }
  return bins;
}

}  // namespace

absl::Status Replay(const GlobalFlags& global, const ReplayCommand& command) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::Open settings, OpenSettings(global, command.draft));
  DRAFTD_ASSIGN_OR_RETURN(const Trace trace, trace::ReadTrace(command.trace));
  trace::DraftLog log;
  const Stopwatch watch;
  DRAFTD_ASSIGN_OR_RETURN(const trace::ReplayCounts counts,
                          Play(global, command, settings, trace, log));
  const std::chrono::duration<double> elapsed = watch.elapsed();
  Report report = {{"requests", counts.requests},
                   {"tokens", counts.tokens},
                   {"steps", counts.steps},
                   {"drafted", counts.drafted},
                   {"tokens_per_step", counts.tokens_per_step()},
                   {"seconds", elapsed.count()}};
  if (command.draft.draft_cost) report["speed_up"] = counts.SpeedUp(*command.draft.draft_cost);
  if (global.json) {
    report["digest"] = absl::StrFormat("%016x", log.digest());
    report["calibration"] = CalibrationReport(log);
    report["positions"] = Report::array();
    for (const trace::DraftLog::Depth& depth : log.depths()) {
      report["positions"].push_back({{"drafted", depth.drafted}, {"accepted", depth.accepted}});
    }
  }
  Print(report, global.json);
  return absl::OkStatus();
}

}  // namespace draftd::ctl
