#include "server/ops/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/policy/policies.h"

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
    for (const PolicyId policy : policies_) {
      for (int32_t depth = 0; depth < TokenCounts::kDepths; ++depth) {
        const char* more = depth + 1 == TokenCounts::kDepths ? "+" : "";
        counters_.push_back(&family.Add({{"policy", PolicyOf(policy).traits().name},
                                         {"position", absl::StrCat(depth + 1, more)}}));
      }
    }
  }

  void Add(const TokenCounts& tokens) const {
    auto counter = counters_.begin();
    for (const PolicyId policy : policies_) {
      for (const uint32_t count : tokens.Of(policy)) {
        if (count > 0) (*counter)->Increment(count);
        ++counter;
      }
    }
  }

 private:
  const std::vector<PolicyId> policies_ = AllPolicies();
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
    AddForecasts(output.forecasts);
    std::map<std::pair<Section, absl::StatusCode>, int> errors;
    for (const ItemError& error : output.errors) ++errors[{error.section, error.status.code()}];
    for (const auto& [kind, count] : errors) Refused(NameOf(kind.first), kind.second, count);
    for (const ItemError& error : output.grammar_errors) Refused("grammar", error.status.code(), 1);
  }

  void OnBatch(size_t rows, Nanoseconds time) override {
    batch_rows_.Observe(static_cast<double>(rows));
    batch_seconds_.Observe(Seconds(time));
  }

  void OnLoss(const CorpusKey& /*corpus*/, Loss cause, size_t tokens) override {
    losses_[static_cast<size_t>(cause)]->Increment(static_cast<double>(tokens));
  }

  void OnFailedCall(const absl::Status& status) override { Refused("call", status.code(), 1); }
  void OnSnapshotError() override { snapshot_errors_.Increment(); }

  void Set(const Levels& levels) override {
    const auto set = [](Gauge& gauge, auto value) { gauge.Set(static_cast<double>(value)); };
    const Usage& usage = levels.usage;
    set(request_bytes_, usage.used_bytes - std::min(usage.used_bytes, usage.corpus_bytes));
    set(corpus_bytes_, usage.corpus_bytes);
    set(memory_limit_, levels.memory_limit_bytes);
    set(clients_, usage.clients);
    set(requests_, usage.requests);
    set(corpora_, usage.corpora);
    set(queued_rows_, usage.queued_rows);
    set(calls_, levels.calls);
    set(lanes_, levels.lanes);
    set(serving_, levels.serving);
    if (levels.fleet != nullptr) SetBroker(levels.fleet->health(), levels.fleet->totals());
  }

 private:
  void AddForecasts(const ForecastCounts& counts) {
    const auto add = [](Counter& counter, int64_t count) {
      if (count > 0) counter.Increment(static_cast<double>(count));
    };
    add(kept_forecasts_, counts.kept);
    add(ignored_forecasts_, counts.ignored);
    add(kept_of_heads_, counts.kept_of_heads);
    add(ignored_of_heads_, counts.ignored_of_heads);
    add(drafted_from_forecasts_, counts.drafted_tokens);
    add(accepted_from_forecasts_, counts.accepted_tokens);
  }

  void SetBroker(const fleet::Health& health, const fleet::Totals& totals) {
    const auto raise = [](Counter& counter, uint64_t total) {
      counter.Increment(static_cast<double>(total) - counter.Value());
    };
    broker_up_.Set(health.connected ? 1 : 0);
    broker_down_.Set(health.connected ? 0 : 1);
    broker_lag_.Set(health.lag_seconds);
    broker_waiting_.Set(static_cast<double>(totals.waiting_tokens));
    raise(broker_sent_, totals.sent_tokens);
    raise(broker_received_, totals.received_tokens);
    raise(broker_unsent_, totals.unsent_tokens);
    raise(broker_missed_, totals.missed_tokens);
    raise(broker_bad_, totals.bad_messages);
  }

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
  Family<Counter>& forecasts_ = Make<Counter>("forecasts_total", "Forecasts that engines sent.");
  Counter& kept_forecasts_ = forecasts_.Add({{"fate", "kept"}});
  Counter& ignored_forecasts_ = forecasts_.Add({{"fate", "ignored"}});
  Family<Counter>& head_forecasts_ =
      Make<Counter>("head_forecasts_total", "Forecasts that engines sent from their heads.");
  Counter& kept_of_heads_ = head_forecasts_.Add({{"fate", "kept"}});
  Counter& ignored_of_heads_ = head_forecasts_.Add({{"fate", "ignored"}});
  Family<Counter>& forecast_tokens_ =
      Make<Counter>("forecast_tokens_total", "Draft tokens that forecasts proposed, and no match.");
  Counter& drafted_from_forecasts_ = forecast_tokens_.Add({{"fate", "drafted"}});
  Counter& accepted_from_forecasts_ = forecast_tokens_.Add({{"fate", "accepted"}});
  Family<Counter>& refusals_ = Make<Counter>("refusals_total", "Failed calls, steps and rows.");
  Family<Counter>& evicted_ = Make<Counter>("evicted_tokens_total", "Corpus text given up.");
  const std::array<Counter*, std::size(kLosses)> losses_ = {
      &evicted_.Add({{"cause", "bound"}}), &evicted_.Add({{"cause", "memory"}}),
      &evicted_.Add({{"cause", "refused"}}), &evicted_.Add({{"cause", "idle"}})};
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
  Gauge& lanes_ = Make<Gauge>("lanes", "Streams whose steps go through shared memory.").Add({});
  Gauge& serving_ = Make<Gauge>("serving", "1 while health checks pass.").Add({});
  Family<Gauge>& broker_ =
      Make<Gauge>("broker", "1 for the state of the connection, if there is one.");
  Gauge& broker_up_ = broker_.Add({{"state", "up"}});
  Gauge& broker_down_ = broker_.Add({{"state", "down"}});
  Gauge& broker_lag_ =
      Make<Gauge>("broker_lag_seconds", "Since all corpora were known to be up to date.").Add({});
  Gauge& broker_waiting_ = Make<Gauge>("broker_waiting_tokens", "Text yet to be sent.").Add({});
  Family<Counter>& broker_tokens_ =
      Make<Counter>("broker_tokens_total", "Text shared or given up.");
  Counter& broker_sent_ = broker_tokens_.Add({{"fate", "sent"}});
  Counter& broker_received_ = broker_tokens_.Add({{"fate", "received"}});
  Counter& broker_unsent_ = broker_tokens_.Add({{"fate", "unsent"}});
  Counter& broker_missed_ = broker_tokens_.Add({{"fate", "missed"}});
  Counter& broker_bad_ =
      Make<Counter>("broker_bad_messages_total", "Messages that were passed over.").Add({});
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
