// Passes what happens in the daemon on to the metrics, and tells the log what an operator should
// know.
#pragma once

#include <array>

#include "server/ops/log.h"
#include "server/ops/metrics.h"

namespace draftd::ops {

// Thread-safe.
class Monitor final : public Observer {
 public:
  // The metrics must outlive this.
  explicit Monitor(Metrics& metrics) : metrics_(metrics) {}
  // Logs the losses that have not been logged yet.
  ~Monitor() override;

  void OnStep(const StepInput& step, const absl::Status& status, const StepOutput& output) override;
  void OnBatch(size_t rows, Nanoseconds time) override { metrics_.OnBatch(rows, time); }
  void OnLoss(const CorpusKey& corpus, Loss cause, size_t tokens) override;
  void OnIndexFailure(const CorpusKey& corpus, const absl::Status& cause) override;
  void OnFailedCall(const absl::Status& status);
  void OnBrokerEvent(bool is_warning, const std::string& line);
  // `what` leads into the status's message.
  void OnSnapshotError(const char* what, const absl::Status& status);

  // A full corpus loses text at every step, so losses are added up, and logged by this call. It
  // writes at most one line for each cause in each LimitedLog::kPeriod, and leaves nothing out.
  void LogLosses(LimitedLog::Clock::time_point now);

 private:
  // For one cause, since it was last logged.
  struct Losses {
    size_t tokens = 0;
    CorpusName first;
    bool others = false;  // Whether other corpora than that have a part in them.
    LimitedLog::Clock::time_point quiet_until;
  };

  Metrics& metrics_;
  LimitedLog log_;
  LimitedLog broker_log_;  // A broker that is down must not crowd out other warnings.
  Mutex mutex_;
  std::array<Losses, std::size(kLosses)> losses_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd::ops
