// draftd._native: the bindings. _native.pyi lists them with their types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "client/python/native/drafter.h"

namespace draftd::python {
namespace {

using Ids = Borrowed<const uint64_t>;
using Int32s = Borrowed<const int32_t>;

std::string StringOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <typename T>
std::vector<T> CopyOf(nb::handle array) {
  const Borrowed<const T> values(array);
  return {(*values).begin(), (*values).end()};
}

void Require(bool holds, const char* otherwise) {
  if (!holds) throw nb::value_error(otherwise);
}

void RequireDistinct(std::span<const uint64_t> ids) {
  std::vector<uint64_t> sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted);
  Require(std::ranges::adjacent_find(sorted) == sorted.end(), "a request is in the batch twice");
}

std::pair<int32_t, nb::bytes> Describe(const core::Error& error) {
  return {static_cast<int32_t>(error.code), BytesOf(error.message)};
}

void Append(Drafter& drafter, nb::handle id_array, nb::handle count_array, nb::handle token_array) {
  const Ids ids(id_array);
  const Int32s counts(count_array);
  const Int32s tokens(token_array);
  // As unsigned numbers, so that a negative count cannot make up for another.
  const auto add = [](size_t sum, int32_t count) { return sum + static_cast<uint32_t>(count); };
  if ((*counts).size() != (*ids).size() ||
      std::accumulate((*counts).begin(), (*counts).end(), size_t{0}, add) != (*tokens).size()) {
    throw nb::value_error(nb::str("{} counts do not share {} tokens among {} ids")
                              .format((*counts).size(), (*tokens).size(), (*ids).size())
                              .c_str());
  }
  RequireDistinct(*ids);
  drafter.Use([&](core::Client& client) {
    size_t begin = 0;
    for (size_t row = 0; row < (*ids).size(); begin += (*counts)[row++]) {
      client.requests().Append((*ids)[row], (*tokens).subspan(begin, (*counts)[row]));
    }
    return true;
  });
  drafter.Report();
}

std::shared_ptr<core::PendingStep> Submit(Drafter& drafter, nb::handle id_array, double deadline,
                                          const nb::dict& given) {
  const Ids ids(id_array);
  RequireDistinct(*ids);
  if (given.empty()) return drafter.Submit(*ids, {}, deadline);
  const auto get = [&](const char* name) { return given.get(name, nb::none()); };
  const Int32s max_draft(get("max_draft"));
  const Int32s tokens_left(get("tokens_left"));
  const Borrowed<const float> draft_cost(get("draft_cost"));
  const Int32s provisional_counts(get("provisional_counts"));
  const Int32s provisional_tokens(get("provisional_tokens"));
  const Int32s mask_counts(get("mask_counts"));
  const Int32s mask_words(get("mask_words"));
  const Borrowed<const uint32_t> masks(get("masks"));
  Require((*mask_counts).size() == (*mask_words).size(), "the masks' columns do not fit");
  return drafter.Submit(
      *ids,
      {*max_draft, *tokens_left, *draft_cost, *provisional_counts, *provisional_tokens,
       *mask_counts, *mask_words, *masks, nb::cast<std::optional<int32_t>>(get("token_budget")),
       nb::cast<std::optional<int32_t>>(get("threshold")), given.contains("draft_past_masks"),
       given.contains("wait_for_index"), given.contains("want_masks")},
      deadline);
}

nb::tuple Collect(Drafter& drafter, core::PendingStep& step) {
  const core::DraftColumns& drafts = drafter.Collect(step);
  drafter.Report();
  return nb::make_tuple(BytesOf(drafts.counts), BytesOf(drafts.match_lengths),
                        BytesOf(drafts.sources), BytesOf(drafts.tokens), BytesOf(drafts.parents),
                        BytesOf(drafts.probabilities), BytesOf(drafts.dead_ends),
                        BytesOf(drafts.mask_counts), BytesOf(drafts.mask_words),
                        BytesOf(drafts.masks));
}

// Calls function(requests, id) for each id, and returns the results as an array's bytes.
template <typename Result, typename Function>
nb::bytes ForEachId(Drafter& drafter, nb::handle id_array, Function function) {
  const Ids ids(id_array);
  return BytesOf(drafter.Use([&](core::Client& client) {
    std::vector<Result> results;
    for (const uint64_t id : *ids) results.push_back(std::invoke(function, client.requests(), id));
    return results;
  }));
}

void BindMailbox(nb::module_& module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def("await_change",
           [](Mailbox& box, uint64_t known) {
             std::optional<uint64_t> stream;
             WithoutInterpreter([&] { stream = box.AwaitChange(known); });
             return stream;
           })
      .def("await_step",
           [](Mailbox& box, uint64_t stream) {
             std::optional<std::string> step;
             WithoutInterpreter([&] { step = box.AwaitStep(stream); });
             return step ? std::optional(BytesOf(*step)) : std::nullopt;
           })
      .def("deliver", [](Mailbox& box, uint64_t stream,
                         const nb::bytes& reply) { box.Deliver(stream, StringOf(reply)); })
      .def("fail", [](Mailbox& box, uint64_t stream, int32_t code, std::string message) {
        box.Fail(stream, {static_cast<core::Code>(code), std::move(message)});
      });
}

void Construct(Drafter* self, std::string name, nb::handle recovery, std::string transport,
               std::string address, nb::object start_carrier, nb::object stats, nb::object log) {
  const auto time = [&](const char* key) {
    return FromSeconds(nb::cast<double>(recovery.attr(key)));
  };
  new (self) Drafter(
      std::move(name),
      {nb::cast<int>(recovery.attr("misses")), nb::cast<int>(recovery.attr("reopens_per_step")),
       time("jitter"), nb::cast<int64_t>(recovery.attr("open_tokens_per_step")), time("reconnect"),
       time("patience")},
      std::move(transport), std::move(address),
      {std::move(start_carrier), std::move(stats), std::move(log)});
}

// Opens and closes go either straight to a Drafter or through its Relay, so each is made as a job.
auto OpenJob(int64_t id, const nb::bytes& settings, nb::handle tokens, int32_t output_length) {
  return [id, settings = StringOf(settings), tokens = CopyOf<int32_t>(tokens),
          output_length](core::Client& client) {
    client.requests().Open(id, settings, tokens, output_length);
    return true;
  };
}

auto CloseJob(int64_t id) {
  return [id](core::Client& client) {
    client.requests().Close(id);
    return true;
  };
}

void BindDrafter(nb::module_& module) {
  using core::Client;
  const nb::class_<core::PendingStep> pending(module, "PendingStep");
  nb::class_<Drafter>(module, "Drafter")
      .def("__init__", Construct)
      .def("wait_ready", &Drafter::WaitReady)
      .def("open",
           [](Drafter& self, int64_t id, const nb::bytes& settings, nb::handle tokens,
              int32_t output_length) { self.Use(OpenJob(id, settings, tokens, output_length)); })
      .def("close", [](Drafter& self, int64_t id) { self.Use(CloseJob(id)); })
      .def(
          "truncate",
          [](Drafter& self, int64_t id, int64_t length) {
            return self.Use([&](Client& client) { return client.requests().Truncate(id, length); });
          })
      .def("append", Append)
      .def("submit", Submit)
      .def("collect", Collect)
      .def(
          "expect_step",
          [](Drafter& self) { self.Use([](Client& client) { return client.ExpectStep(), true; }); })
      .def("shutdown", &Drafter::Shutdown)
      .def("report", &Drafter::Report)
      .def("lengths",
           [](Drafter& self, nb::handle ids) {
             return ForEachId<int64_t>(self, ids, &core::Requests::Length);
           })
      .def("wire_ids",
           [](Drafter& self, nb::handle ids) {
             return ForEachId<uint64_t>(self, ids, &core::Requests::WireId);
           })
      .def("error",
           [](Drafter& self, int64_t id) {
             return Describe(
                 self.Use([&](Client& client) { return client.requests().ErrorOf(id); }));
           })
      .def("last_error",
           [](Drafter& self) {
             return Describe(self.Use([](Client& client) { return client.journal().last_error; }));
           })
      .def("client_id", [](Drafter& self) { return self.Use(std::mem_fn(&Client::id)); })
      .def("sequence", [](Drafter& self) { return self.Use(std::mem_fn(&Client::sequence)); })
      .def("on_lane", [](Drafter& self) { return self.Use(std::mem_fn(&Client::on_lane)); });
}

// A relay, and the Python objects whose memory it uses.
class BoundRelay {
 public:
  BoundRelay(nb::object drafter, size_t width, nb::handle words, nb::handle tails,
             nb::handle drafts, nb::handle parents, nb::handle chances, bool stay_awake)
      : drafter_(std::move(drafter)),
        words_(words, PyBUF_WRITABLE),
        tails_(tails),
        drafts_(drafts, PyBUF_WRITABLE),
        parents_(parents, PyBUF_WRITABLE),
        chances_(chances, PyBUF_WRITABLE),
        rows_((*tails_).size() / (width + 2)) {
    Require((*words_).size() >= 2 && (*drafts_).size() == rows_ * width &&
                (*parents_).size() == rows_ * width && (*chances_).size() == rows_ * width,
            "the relay's arrays do not fit each other");
    relay_ = nb::cast<Drafter&>(drafter_).StartRelay(
        {rows_, width, &(*words_).front(), &(*words_).back(), (*tails_).data(), (*drafts_).data(),
         (*parents_).data(), (*chances_).data()},
        stay_awake);
  }

  ~BoundRelay() { Stop(); }

  void Stop() {
    WithoutInterpreter([relay = std::move(relay_)]() mutable { relay = nullptr; });
  }

  uint32_t QueueStep(nb::handle ids, nb::handle max_lengths, int32_t max_draft, double deadline,
                     std::optional<float> draft_cost) {
    client::Relay::Step step = {CopyOf<uint64_t>(ids), CopyOf<int32_t>(max_lengths),
                                std::max(max_draft, 0), FromSeconds(deadline), draft_cost};
    Require(step.ids.size() <= rows_ && step.ids.size() == step.max_lengths.size(),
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
  const size_t rows_;
  ProcessOwned<client::Relay> relay_;
};

void BindRelay(nb::module_& module) {
  nb::class_<BoundRelay>(module, "Relay")
      .def(nb::init<nb::object, size_t, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle,
                    bool>())
      .def("open",
           [](BoundRelay& self, int64_t id, const nb::bytes& settings, nb::handle tokens,
              int32_t output_length) {
             self.relay().QueueOpen(id, OpenJob(id, settings, tokens, output_length));
           })
      .def("close", [](BoundRelay& self, int64_t id) { self.relay().Queue(CloseJob(id)); })
      .def("flush",
           [](BoundRelay& self, double deadline) {
             self.relay().Queue([time = FromSeconds(deadline)](core::Client& client) {
               client.Await(client.SubmitWaitsUntil(core::Clock::now() + time));
               client.SendAhead({});
             });
           })
      .def("stop", &BoundRelay::Stop)
      .def("queue_step", &BoundRelay::QueueStep, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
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

}  // namespace
}  // namespace draftd::python

NB_MODULE(_native, module) {
  // Daemon threads still hold their mailboxes when the interpreter exits.
  nanobind::set_leak_warnings(false);
  draftd::python::BindMailbox(module);
  draftd::python::BindDrafter(module);
  draftd::python::BindRelay(module);
}
