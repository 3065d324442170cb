#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "client/python/native/bindings.h"
#include "client/python/native/drafter.h"

namespace draftd::python {
namespace {

void RequireDistinct(std::span<const uint64_t> ids) {
  std::vector<uint64_t> sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted);
  Require(std::ranges::adjacent_find(sorted) == sorted.end(), "a request is in the batch twice");
}

std::pair<int32_t, nb::bytes> Describe(const core::Error& error) {
  return {static_cast<int32_t>(error.code), BytesOf(error.message)};
}

// Calls take(ids, rows), where each request has a row of new tokens.
template <typename Take>
void WithRows(nb::handle id_array, nb::handle count_array, nb::handle token_array, Take take) {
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
  std::vector<std::span<const int32_t>> rows;
  size_t begin = 0;
  for (const int32_t count : *counts) {
    rows.push_back((*tokens).subspan(std::exchange(begin, begin + count), count));
  }
  take(*ids, rows);
}

void Append(Drafter& drafter, nb::handle id_array, nb::handle counts, nb::handle tokens) {
  WithRows(id_array, counts, tokens, [&](auto ids, const auto& rows) {
    drafter.Use([&](core::Client& client) {
      for (size_t row = 0; row < ids.size(); ++row) client.requests().Append(ids[row], rows[row]);
    });
  });
  drafter.Report();
}

void Forecast(Drafter& drafter, nb::handle id_array, nb::handle counts, nb::handle tokens,
              nb::handle parent_array, nb::handle top_token_array, nb::handle top_logit_array,
              bool is_heads) {
  const Int32s parents(parent_array);
  const Int32s top_tokens(top_token_array);
  const Borrowed<const float> top_logits(top_logit_array);
  WithRows(id_array, counts, tokens, [&](auto ids, const auto& drafts) {
    size_t drafted = 0;
    for (const auto& draft : drafts) drafted += draft.size();
    const size_t width = ids.empty() ? 0 : (*top_tokens).size() / (ids.size() + drafted);
    Require((*parents).size() == drafted && (*top_tokens).size() == (*top_logits).size() &&
                (*top_tokens).size() == width * (ids.size() + drafted),
            "expected a parent for each token, and a forecast for each id and each token");
    drafter.Use([&](core::Client& client) {
      for (size_t row = 0, begin = 0; row < ids.size(); begin += drafts[row++].size()) {
        const size_t count = drafts[row].size();
        const auto own = [&](auto top) {
          return top.subspan((row + begin) * width, (1 + count) * width);
        };
        client.requests().Forecast(
            is_heads ? core::kHead : core::kModel, ids[row],
            {drafts[row], (*parents).subspan(begin, count), own(*top_tokens), own(*top_logits)});
      }
    });
  });
  drafter.Report();
}

void BindShadow(nb::module_& module) {
  nb::class_<core::Shadow>(module, "Shadow")
      .def(nb::init())
      .def("step",
           [](core::Shadow& self, Drafter& drafter, nb::handle id_array, nb::handle counts,
              nb::handle tokens, double deadline) {
             WithRows(id_array, counts, tokens, [&](auto ids, const auto& rows) {
               const auto step = [&](core::Client& client) {
                 self.Step(client, ids, rows, FromSeconds(deadline));
               };
               drafter.Use(step, /*may_wait=*/true);
             });
           })
      .def("totals", [](const core::Shadow& self, Drafter& drafter) {
        const core::Shadow::Totals totals = drafter.Use([&](auto&) { return self.totals(); });
        return std::pair(totals.tokens, totals.steps);
      });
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
             return WithoutInterpreter([&] { return box.AwaitChange(known); });
           })
      .def("await_step",
           [](Mailbox& box, uint64_t stream) {
             const auto step = WithoutInterpreter([&] { return box.AwaitStep(stream); });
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

}  // namespace

void BindDrafter(nb::module_& module) {
  using core::Client;
  BindMailbox(module);
  BindShadow(module);
  const nb::class_<core::PendingStep> pending(module, "PendingStep");
  nb::class_<Drafter>(module, "Drafter")
      .def("__init__", Construct)
      .def("wait_ready", &Drafter::WaitReady)
      .def("hang_up", [](Drafter& self) { self.Use(std::mem_fn(&Client::HangUp)); })
      .def("open",
           [](Drafter& self, int64_t id, const nb::bytes& settings, nb::handle tokens,
              int32_t output_length) { self.Use(OpenJob(id, settings, tokens, output_length)); })
      .def("close",
           [](Drafter& self, int64_t id) {
             self.Use([&](Client& client) { client.requests().Close(id); });
           })
      .def(
          "truncate",
          [](Drafter& self, int64_t id, int64_t length) {
            return self.Use([&](Client& client) { return client.requests().Truncate(id, length); });
          })
      .def("append", Append)
      .def("forecast", Forecast)
      .def("submit", Submit)
      .def("collect", Collect)
      .def("expect_step", [](Drafter& self) { self.Use(std::mem_fn(&Client::ExpectStep)); })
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

}  // namespace draftd::python
