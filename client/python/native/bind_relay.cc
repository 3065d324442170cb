#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "client/python/native/bindings.h"
#include "client/python/native/drafter.h"

namespace draftd::python {
namespace {

// A relay, and the Python objects whose memory it uses.
class BoundRelay {
 public:
  BoundRelay(nb::object drafter, size_t width, nb::handle words, nb::handle tails,
             nb::handle drafts, nb::handle parents, nb::handle chances, const nb::tuple& forecasts,
             const nb::tuple& head, core::Lengths* lengths, core::Shadow* shadow)
      : drafter_(std::move(drafter)),
        words_(words, PyBUF_WRITABLE),
        tails_(tails),
        drafts_(drafts, PyBUF_WRITABLE),
        parents_(parents, PyBUF_WRITABLE),
        chances_(chances, PyBUF_WRITABLE),
        verified_(forecasts[0]),
        verified_parents_(forecasts[1]),
        top_tokens_(forecasts[2]),
        top_logits_(forecasts[3]),
        head_tokens_(head[0]),
        head_logits_(head[1]),
        rows_((*tails_).size() / (width + 2)),
        head_passes_((*head_tokens_).size() / std::max<size_t>(rows_ * client::kForecastWidth, 1)) {
    Require((*words_).size() >= 2 && (*drafts_).size() == rows_ * width &&
                (*parents_).size() == rows_ * width && (*chances_).size() == rows_ * width,
            "the relay's arrays do not fit each other");
    const size_t forecast_rows = (*verified_).size();
    Require((*verified_parents_).size() == forecast_rows &&
                (*top_tokens_).size() == forecast_rows * client::kForecastWidth &&
                (*top_logits_).size() == (*top_tokens_).size() &&
                (*head_logits_).size() == (*head_tokens_).size(),
            "the arrays of forecasts do not fit each other");
    relay_ = nb::cast<Drafter&>(drafter_).StartRelay(
        {rows_,
         width,
         &(*words_).front(),
         &(*words_).back(),
         (*tails_).data(),
         (*drafts_).data(),
         (*parents_).data(),
         (*chances_).data(),
         {forecast_rows, (*verified_).data(), (*verified_parents_).data(), (*top_tokens_).data(),
          (*top_logits_).data()},
         {head_passes_, (*head_tokens_).data(), (*head_logits_).data()}},
        {lengths, shadow});
  }

  ~BoundRelay() { Stop(); }

  void Stop() {
    WithoutInterpreter([relay = std::move(relay_)]() mutable { relay = nullptr; });
  }

  uint32_t QueueStep(nb::handle ids, nb::handle max_lengths, int32_t max_draft, double deadline,
                     std::optional<float> draft_cost, bool is_awaited, size_t forecast_rows,
                     size_t head_passes) {
    client::Relay::Step step = {CopyOf<uint64_t>(ids),
                                CopyOf<int32_t>(max_lengths),
                                std::max(max_draft, 0),
                                FromSeconds(deadline),
                                draft_cost,
                                is_awaited,
                                forecast_rows,
                                head_passes};
    Require(step.ids.size() <= rows_ && step.ids.size() == step.max_lengths.size() &&
                forecast_rows <= (*verified_).size() && head_passes <= head_passes_,
            "the step's rows do not fit the relay");
    return relay().Queue(std::move(step));
  }

  client::Relay& relay() {
    Require(relay_ != nullptr, "the relay has been stopped");
    Require(!relay_.get_deleter().forked(), "a relay does not work in a forked process");
    return *relay_;
  }

 private:
  const nb::object drafter_;
  const Borrowed<uint32_t> words_;
  const Int32s tails_;
  const Borrowed<int32_t> drafts_;
  const Borrowed<int32_t> parents_;
  const Borrowed<float> chances_;
  const Int32s verified_;
  const Int32s verified_parents_;
  const Int32s top_tokens_;
  const Borrowed<const float> top_logits_;
  const Int32s head_tokens_;
  const Borrowed<const float> head_logits_;
  const size_t rows_;
  const size_t head_passes_;
  ProcessOwned<client::Relay> relay_;
};

}  // namespace

void BindRelay(nb::module_& module) {
  nb::class_<BoundRelay>(module, "Relay")
      .def(nb::init<nb::object, size_t, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle,
                    const nb::tuple&, const nb::tuple&, core::Lengths*, core::Shadow*>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::keep_alive<1, 11>(),
           nb::keep_alive<1, 12>())
      .def("open",
           [](BoundRelay& self, int64_t id, const nb::bytes& settings, nb::handle tokens,
              int32_t output_length) {
             self.relay().QueueOpen(id, OpenJob(id, settings, tokens, output_length));
           })
      .def("end_at",
           [](BoundRelay& self, int64_t id, nb::handle stop_tokens, bool unknown_stops) {
             self.relay().QueueEnding(id, {CopyOf<int32_t>(stop_tokens), unknown_stops});
           })
      .def("truncate", [](BoundRelay& self, int64_t id,
                          int64_t length) { self.relay().QueueTruncate(id, length); })
      .def("close", [](BoundRelay& self, int64_t id) { self.relay().QueueClose(id); })
      .def("flush",
           [](BoundRelay& self, double deadline) {
             self.relay().Queue([time = FromSeconds(deadline)](core::Client& client) {
               client.Await(client.SubmitWaitsUntil(core::Clock::now() + time));
               client.SendAhead({});
             });
           })
      .def("stop", &BoundRelay::Stop)
      .def("queue_step", &BoundRelay::QueueStep, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("wants_forecasts",
           [](BoundRelay& self, size_t requests, size_t rows) {
             return self.relay().WantsForecasts(requests, rows);
           })
      .def("forecasts_agree", [](BoundRelay& self) { return self.relay().forecasts_agree(); })
      .def("totals",
           [](BoundRelay& self) {
             const client::Relay::Totals totals = self.relay().totals();
             return std::pair(totals.request_steps, totals.tokens);
           })
      .def("post_and_await",
           [](BoundRelay& self, uint32_t number) {
             WithoutInterpreter([&relay = self.relay(), number] { relay.PostAndAwait(number); });
           })
      .def("await_idle", [](BoundRelay& self) {
        WithoutInterpreter([&relay = self.relay()] { relay.AwaitIdle(); });
      });
}

}  // namespace draftd::python
