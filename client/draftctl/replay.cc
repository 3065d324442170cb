#include "client/trace/replay.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "base/random_id.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/grammar.h"
#include "client/trace/draft_log.h"
#include "client/trace/suffix_rule.h"
#include "draftd/session.h"

namespace draftd::ctl {
namespace {

using Trace = std::vector<trace::Recording>;

constexpr int kLongestSuffixDraft = 1024;

// The schemas of a trace's lines, if it is replayed with a vocabulary.
struct Schemas {
  static absl::StatusOr<Schemas> Read(const ReplayCommand& command) {
    Schemas schemas;
    if (command.grammar.vocabulary.empty()) return schemas;
    DRAFTD_ASSIGN_OR_RETURN(schemas.settings, GrammarSettings(command.grammar));
    DRAFTD_ASSIGN_OR_RETURN(schemas.texts, trace::ReadSchemas(command.trace));
    return schemas;
  }

  // The daemon forgets a vocabulary that is not in use, so each step that opens requests brings it.
  void AddTo(client::Step& step) const {
    bool first = true;
    for (v1::Open& open : *step.message().mutable_opens()) {
      if (open.id() >= texts.size() || texts[open.id()].empty()) continue;
      *open.mutable_grammar() = settings.grammar();
      open.mutable_grammar()->set_json_schema(texts[open.id()]);
      if (std::exchange(first, false)) *open.mutable_vocabulary() = settings.vocabulary();
    }
  }

  v1::Open settings;
  std::vector<std::string> texts;
  int64_t errors = 0;  // Requests that went on without theirs.
};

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
  const trace::Place& place = trace.at(reply.message().errors(0).id()).place;
  return {error.code(),
          absl::StrFormat("%s: %s", trace::Describe(command.trace, place), error.message())};
}

absl::StatusOr<trace::ReplayCounts> Play(const GlobalFlags& global, const ReplayCommand& command,
                                         const v1::Open& settings, const Trace& trace,
                                         Schemas& schemas, trace::DraftLog& log) {
  const client::Connection connection = Connect(global);
  client::Session session(connection, "replay");
  trace::Replay replay(trace, command.concurrency);
  // A terminal gets a line of progress, which is redrawn as the work goes on and erased at the end.
  const bool terminal = isatty(STDERR_FILENO) != 0;
  const char* const erase = terminal ? "\r\x1b[K" : "";
  const absl::Cleanup erase_at_end = [&] { std::cerr << erase; };
  client::Deadline redraw;
  client::Step step;
  client::Reply reply;
  while (const trace::ReplayStep* next = replay.Next()) {
    FillStep(command, settings, trace, *next, step);
    schemas.AddTo(step);
    DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
    DRAFTD_RETURN_IF_ERROR(CheckRows(command, trace, reply));
    for (const v1::RowError& row : reply.message().grammar_errors()) {
      ++schemas.errors;
      std::cerr << "draftctl: " << trace::Describe(command.trace, trace.at(row.id()).place) << ": "
                << row.error().message() << "; it goes on without its schema\n";
    }
    for (size_t row = 0; row < next->drafts.size(); ++row) {
      const client::Draft& draft = reply.drafts()[row];
      log.Add(draft.tokens, draft.parents, draft.probabilities,
              replay.Verify(next->drafts[row], draft.tokens, draft.parents));
    }
    if (!terminal || client::Clock::now() < redraw) continue;
    redraw = client::Clock::now() + std::chrono::milliseconds(100);
    std::cerr << absl::StrFormat("%s%d of %d requests, %.3f tokens per step", erase,
                                 replay.counts().requests, trace.size(),
                                 replay.counts().tokens_per_step());
  }
  return replay.counts();
}

absl::StatusOr<trace::ReplayCounts> PlaySuffixRule(const ReplayCommand& command, const Trace& trace,
                                                   trace::DraftLog& log) {
  const int max_draft = command.draft.max_draft.value_or(trace::SuffixRule::kDefaultMaxDraft);
  if (max_draft < 1 || max_draft > kLongestSuffixDraft) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-draft is %d, but --vllm-suffix takes 1 to %d", max_draft, kLongestSuffixDraft));
  }
  trace::SuffixRule rule(max_draft);
  trace::Replay replay(trace, command.concurrency);
  while (const trace::ReplayStep* next = replay.Next()) {
    for (const size_t id : next->drafts) {
      const trace::Tokens draft = rule.Draft(replay.History(id));
      log.Add(draft, {}, {}, replay.Verify(id, draft, {}));
    }
    for (const size_t id : next->closes) rule.Finish(replay.History(id), trace[id].prompt.size());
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

absl::StatusOr<Report> ReplayOnce(const GlobalFlags& global, const ReplayCommand& command,
                                  const Trace& trace) {
  DRAFTD_ASSIGN_OR_RETURN(const v1::Open settings, OpenSettings(global, command.draft));
  DRAFTD_ASSIGN_OR_RETURN(Schemas schemas, Schemas::Read(command));
  // A corpus that holds an earlier replay of the trace makes the next one look far too good.
  uint64_t held = 0;
  if (!settings.corpus().empty()) {
    DRAFTD_ASSIGN_OR_RETURN(const auto corpus, FindCorpus(global, settings.corpus()));
    if (corpus) held = corpus->tokens();
  }
  trace::DraftLog log;
  const Stopwatch watch;
  DRAFTD_ASSIGN_OR_RETURN(const trace::ReplayCounts counts,
                          command.vllm_suffix
                              ? PlaySuffixRule(command, trace, log)
                              : Play(global, command, settings, trace, schemas, log));
  const std::chrono::duration<double> elapsed = watch.elapsed();
  Report report = {{"requests", counts.requests},
                   {"tokens", counts.tokens},
                   {"steps", counts.steps},
                   {"drafted", counts.drafted},
                   {"tokens_per_step", counts.tokens_per_step()},
                   {"seconds", elapsed.count()}};
  if (!settings.corpus().empty()) report["corpus_tokens_at_start"] = held;
  if (!schemas.texts.empty()) report["grammar_errors"] = schemas.errors;
  if (command.draft.draft_cost) report["speed_up"] = counts.SpeedUp(*command.draft.draft_cost);
  if (global.json) {
    report["prefill_tokens"] = trace::PrefillTokens(trace);
    report["digest"] = absl::StrFormat("%016x", log.digest());
    report["calibration"] = CalibrationReport(log);
    report["positions"] = Report::array();
    for (const trace::DraftLog::Depth& depth : log.depths()) {
      report["positions"].push_back({{"drafted", depth.drafted}, {"accepted", depth.accepted}});
    }
  }
  return report;
}

// Loads as many of the last documents as have `tokens` tokens or fewer in all. Those are the ones
// that a corpus of that size would have kept. With none, no corpus is made.
absl::StatusOr<v1::CorpusInfo> LoadNewest(const GlobalFlags& global, const DraftFlags& flags,
                                          std::span<const trace::Tokens> documents,
                                          uint64_t tokens) {
  size_t first = documents.size();
  for (; first > 0 && documents[first - 1].size() <= tokens; --first) {
    tokens -= documents[first - 1].size();
  }
  if (first == documents.size()) return v1::CorpusInfo();
  client::CorpusLoad load = BeginLoad(global, flags.corpus, flags.vocabulary);
  for (const trace::Tokens& document : documents.subspan(first)) {
    DRAFTD_RETURN_IF_ERROR(load.Add({}, document));
  }
  return load.Commit();
}

// The report is that of the largest corpus, with a table of them all.
absl::StatusOr<Report> ReplayAtEachSize(const GlobalFlags& global, ReplayCommand command,
                                        const Trace& trace) {
  DRAFTD_ASSIGN_OR_RETURN(const auto documents, trace::ReadDocuments(command.corpus_file));
  uint64_t all = 0;
  for (const trace::Tokens& document : documents) all += document.size();
  std::vector<uint64_t> sizes = command.corpus_sizes;
  if (sizes.empty()) sizes = {0, all / 64, all / 16, all / 4, all};
  std::ranges::sort(sizes);
  Report report;
  Report table = Report::array();
  for (const uint64_t size : sizes) {
    command.draft.corpus = absl::StrFormat("replay-%x", RandomId());
    // An empty one that nothing has published to was never made.
    const absl::Cleanup drop = [&] {
      Connect(global).DropCorpus(command.draft.corpus, global.tenant).IgnoreError();
    };
    DRAFTD_ASSIGN_OR_RETURN(const auto corpus, LoadNewest(global, command.draft, documents, size));
    if (!table.empty() && table.back()["corpus_tokens"] == corpus.tokens()) continue;
    DRAFTD_ASSIGN_OR_RETURN(report, ReplayOnce(global, command, trace));
    table.push_back({{"corpus_tokens", corpus.tokens()},
                     {"corpus_bytes", corpus.bytes()},
                     {"tokens_per_step", report["tokens_per_step"]}});
  }
  report["by_corpus_size"] = table;
  return report;
}

}  // namespace

absl::StatusOr<Report> Replay(const GlobalFlags& global, const ReplayCommand& command) {
  DRAFTD_ASSIGN_OR_RETURN(const Trace trace, trace::ReadTrace(command.trace));
  DRAFTD_RETURN_IF_ERROR(CheckCorpus(global, command.draft));
  return command.corpus_file.empty() ? ReplayOnce(global, command, trace)
                                     : ReplayAtEachSize(global, command, trace);
}

}  // namespace draftd::ctl
