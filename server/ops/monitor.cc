#include "server/ops/monitor.h"

#include <spdlog/spdlog.h>

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"

namespace draftd::ops {
namespace {

std::string Describe(const CorpusName& corpus) {
  const auto& [tenant, name] = corpus;
  return absl::StrCat("corpus ", Quoted(name),
                      tenant.empty() ? "" : " of tenant " + Quoted(tenant));
}

const char* Describe(Loss cause) {
  switch (cause) {
    case Loss::kBound:
      return "text made way for newer text at --max-corpus-bytes";
    case Loss::kMemory:
      return "the oldest published text was evicted because the memory budget is full";
    case Loss::kRefused:
      return "published text was not stored because the corpus cannot grow: raise --memory or "
             "--max-corpus-bytes";
    case Loss::kIdle:
      break;
  }
  return "it had been idle for --corpus-idle-seconds";
}

}  // namespace

Monitor::~Monitor() { LogLosses(LimitedLog::Clock::time_point::max() - LimitedLog::kPeriod); }

void Monitor::OnStep(const StepInput& step, const absl::Status& status, const StepOutput& output) {
  metrics_.OnStep(step, status, output);
  if (status.ok() && output.errors.empty() && output.grammar_errors.empty()) return;
  log_.Warn([&] {
    const std::string client = absl::StrCat("client ", Quoted(step.client_id), ": ");
    if (!status.ok()) return absl::StrCat(client, "a step was refused: ", status.message());
    if (output.errors.empty()) {
      // The message may quote a user's grammar.
      return absl::StrCat(client, "requests that go on without their grammar: ",
                          output.grammar_errors.size(), ", the first for ",
                          absl::StatusCodeToString(output.grammar_errors.front().status.code()));
    }
    const ItemError& first = output.errors.front();
    return absl::StrCat(client, "rows failed: ", output.errors.size(), ", the first in ",
                        NameOf(first.section), ": ", first.status.message());
  });
}

void Monitor::OnBrokerEvent(bool is_warning, const std::string& line) {
  is_warning ? broker_log_.Warn([&] { return line; }) : spdlog::info("{}", line);
}

void Monitor::OnLoss(const CorpusKey& corpus, Loss cause, size_t tokens) {
  metrics_.OnLoss(corpus, cause, tokens);
  const MutexLock lock(mutex_);
  Losses& losses = losses_[static_cast<size_t>(cause)];
  if (losses.tokens == 0) losses.first = corpus.full_name();
  losses.others |= losses.first.first != corpus.tenant || losses.first.second != corpus.name;
  losses.tokens += tokens;
}

void Monitor::OnIndexFailure(const CorpusKey& corpus, const absl::Status& cause) {
  log_.Warn([&] {
    return absl::StrCat(Describe(corpus.full_name()),
                        " keeps its text, but could not be indexed: ", cause.message());
  });
}

void Monitor::OnFailedCall(const absl::Status& status) {
  metrics_.OnFailedCall(status);
  log_.Warn([&] { return absl::StrCat("a call failed: ", status.message()); });
}

void Monitor::OnSnapshotError(const char* what, const absl::Status& status) {
  metrics_.OnSnapshotError();
  spdlog::error("{} {}", what, std::string(status.message()));
}

void Monitor::LogLosses(LimitedLog::Clock::time_point now) {
  for (const Loss cause : kLosses) {
    Losses due;
    {
      const MutexLock lock(mutex_);
      Losses& losses = losses_[static_cast<size_t>(cause)];
      if (losses.tokens == 0 || now < losses.quiet_until) continue;
      due = std::exchange(losses, {.quiet_until = now + LimitedLog::kPeriod});
    }
    spdlog::warn("{}{} lost {} tokens: {}", Describe(due.first), due.others ? " and others" : "",
                 due.tokens, Describe(cause));
  }
}

}  // namespace draftd::ops
