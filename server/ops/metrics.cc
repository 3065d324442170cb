#include "server/ops/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace draftd::ops {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

const Histogram::BucketBoundaries kSeconds = {25e-6,  50e-6, 100e-6, 150e-6, 250e-6, 500e-6, 1e-3,
                                              2.5e-3, 5e-3,  10e-3,  25e-3,  0.1,    1};
const Histogram::BucketBoundaries kRows = {1, 4, 16, 64, 256, 1024, 4096};

double Seconds(Nanoseconds time) { return std::chrono::duration<double>(time).count(); }

// A counter for each place of a TokenCounts.
class TokenCounters {
 public:
  explicit TokenCounters(Family<Counter>& family) {
    for (const Policy policy : kPolicies) {
      for (int32_t depth = 0; depth < TokenCounts::kDepths; ++depth) {
        const char* more = depth + 1 == TokenCounts::kDepths ? "+" : "";
        counters_.push_back(
            &family.Add({{"policy", NameOf(policy)}, {"position", absl::StrCat(depth + 1, more)}}));
      }
    }
  }

  void Add(const TokenCounts& tokens) const {
    auto counter = counters_.begin();
    for (const Policy policy : kPolicies) {
      for (const uint32_t count : tokens.Of(policy)) {
        if (count > 0) (*counter)->Increment(count);
        ++counter;
      }
    }
  }

 private:
  std::vector<Counter*> counters_;
};

class PrometheusMetrics final : public Metrics {
 public:
  absl::Status Listen(const std::string& listen) {
    try {
      exposer_ = std::make_unique<prometheus::Exposer>(listen);
    } catch (const std::exception&) {
      return absl::UnavailableError(
          absl::StrCat("cannot serve metrics on ", absl::CHexEscape(listen)));
    }
    exposer_->RegisterCollectable(registry_);
    address_ = absl::StrCat(listen.substr(0, listen.rfind(':')), ":",
                            exposer_->GetListeningPorts().front());
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }

  void OnStep(const StepInput& /*step*/, const absl::Status& status,
              const StepOutput& output) override {
    if (!status.ok()) return Refused("step", status.code(), 1);
    step_seconds_.Observe(Seconds(output.times.total));
    queue_seconds_.Observe(Seconds(output.times.batches.queue));
    drafts_.Increment(static_cast<double>(output.counts.size()));
    drafted_.Add(output.drafted);
    accepted_.Add(output.accepted);
    std::map<std::pair<Section, absl::StatusCode>, int> errors;
    for (const ItemError& error : output.errors) ++errors[{error.section, error.status.code()}];
    for (const auto& [kind, count] : errors) Refused(NameOf(kind.first), kind.second, count);
  }

  void OnBatch(size_t rows, Nanoseconds time) override {
    batch_rows_.Observe(static_cast<double>(rows));
    batch_seconds_.Observe(Seconds(time));
  }

  void OnEviction(Eviction cause, size_t tokens) override {
    (cause == Eviction::kBound ? evicted_at_bound_ : evicted_for_memory_)
        .Increment(static_cast<double>(tokens));
  }

  void OnFailedCall(const absl::Status& status) override { Refused("call", status.code(), 1); }
  void OnSnapshotError() override { snapshot_errors_.Increment(); }

  void Set(const Levels& levels) override {
    const auto set = [](Gauge& gauge, auto value) { gauge.Set(static_cast<double>(value)); };
    const EngineLoad& load = levels.load;
    set(request_bytes_, load.used_bytes - std::min(load.used_bytes, load.corpus_bytes));
    set(corpus_bytes_, load.corpus_bytes);
    set(memory_limit_, levels.memory_limit_bytes);
    set(clients_, load.clients);
    set(requests_, load.requests);
    set(corpora_, load.corpora);
    set(queued_rows_, load.queued_rows);
    set(calls_, levels.calls);
    set(serving_, levels.serving);
  }

 private:
  void Refused(const char* what, absl::StatusCode code, int count) {
    refusals_.Add({{"what", what}, {"code", absl::StatusCodeToString(code)}}).Increment(count);
  }

  template <typename Metric>
  Family<Metric>& Make(const char* name, const char* help) {
    return prometheus::detail::Builder<Metric>()
        .Name(absl::StrCat("draftd_", name))
        .Help(help)
        .Register(*registry_);
  }

  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  Histogram& step_seconds_ =
      Make<Histogram>("step_seconds", "A step's time in the daemon.").Add({}, kSeconds);
  Histogram& queue_seconds_ =
      Make<Histogram>("queue_seconds", "A step's wait for its batch.").Add({}, kSeconds);
  Histogram& batch_seconds_ =
      Make<Histogram>("batch_seconds", "A batch's time on the back end.").Add({}, kSeconds);
  Histogram& batch_rows_ = Make<Histogram>("batch_rows", "Requests in a batch.").Add({}, kRows);
  Counter& drafts_ = Make<Counter>("drafts_total", "Drafts asked for.").Add({});
  const TokenCounters drafted_{Make<Counter>("drafted_tokens_total", "Tokens drafted.")};
  const TokenCounters accepted_{
      Make<Counter>("accepted_tokens_total", "Drafted tokens that the next append followed.")};
  Family<Counter>& refusals_ = Make<Counter>("refusals_total", "Failed calls, steps and rows.");
  Family<Counter>& evicted_ = Make<Counter>("evicted_tokens_total", "Corpus text given up.");
  Counter& evicted_at_bound_ = evicted_.Add({{"cause", "bound"}});
  Counter& evicted_for_memory_ = evicted_.Add({{"cause", "memory"}});
  Counter& snapshot_errors_ =
      Make<Counter>("snapshot_errors_total", "Failed saves, and files set aside.").Add({});
  Family<Gauge>& memory_ = Make<Gauge>("memory_bytes", "Of the budget, in use.");
  Gauge& request_bytes_ = memory_.Add({{"use", "requests"}});
  Gauge& corpus_bytes_ = memory_.Add({{"use", "corpora"}});
  Gauge& memory_limit_ = Make<Gauge>("memory_limit_bytes", "The budget.").Add({});
  Gauge& clients_ = Make<Gauge>("clients", "Clients that hold a lease.").Add({});
  Gauge& requests_ = Make<Gauge>("requests", "Open requests.").Add({});
  Gauge& corpora_ = Make<Gauge>("corpora", "Corpora.").Add({});
  Gauge& queued_rows_ = Make<Gauge>("queued_rows", "Rows waiting for a batch, or in one.").Add({});
  Gauge& calls_ = Make<Gauge>("calls", "Calls and streams in progress.").Add({});
  Gauge& serving_ = Make<Gauge>("serving", "1 while health checks pass.").Add({});
  std::string address_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Start(const std::string& listen) {
  auto metrics = std::make_unique<PrometheusMetrics>();
  if (!listen.empty()) DRAFTD_RETURN_IF_ERROR(metrics->Listen(listen));
  return metrics;
}

}  // namespace draftd::ops
