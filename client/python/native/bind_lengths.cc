#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "client/core/lengths.h"
#include "client/python/native/bindings.h"

namespace draftd::python {
namespace {

using core::Lengths;
using Numbers = std::vector<int32_t>;
using IdList = std::vector<uint64_t>;
using StepTuple = std::tuple<Numbers, int64_t, int64_t, bool, bool>;

Lengths::Step ToStep(const StepTuple& step) {
  const auto& [places, tokens, context, has_prefill, has_grammar] = step;
  return {places, tokens, context, has_prefill, has_grammar};
}

void ConstructLengths(Lengths* self, int32_t width, std::vector<int64_t> decode_graphs,
                      std::vector<int64_t> prefill_graphs, Numbers head_passes) {
  Require(std::ranges::is_sorted(decode_graphs) && std::ranges::is_sorted(prefill_graphs),
          "the graphs' sizes do not ascend");
  Require(!head_passes.empty() && std::ranges::is_sorted(head_passes),
          "the head's passes do not ascend");
  new (self)
      Lengths({width, std::move(decode_graphs), std::move(prefill_graphs), std::move(head_passes)});
}

// For an engine that generates one sequence at a time. Returns how much of its draft to verify.
int32_t Cut(Lengths& self, size_t length, const std::vector<float>& probabilities) {
  Require(std::cmp_less_equal(length, self.width()) &&
              (probabilities.empty() || probabilities.size() == length),
          "the draft does not fit");
  std::vector<float> chances(self.width());
  core::WriteChances(length, probabilities, chances);
  const IdList id = {0};
  self.Note(id, chances);
  return self.ChooseEach(ToStep({{self.width()}, self.width() + 1, 0, false, false}), id).front();
}

}  // namespace

void BindLengths(nb::module_& module) {
  nb::class_<Lengths>(module, "Lengths")
      .def("__init__", &ConstructLengths, nb::arg(), nb::arg(), nb::arg(), nb::arg() = Numbers{0})
      .def("note",
           [](Lengths& self, const IdList& ids, const std::vector<float>& chances) {
             Require(chances.size() == ids.size() * self.width(), "the chances do not fit the ids");
             self.Note(ids, chances);
           })
      .def("choose_each",
           [](Lengths& self, const StepTuple& step, const IdList& ids) {
             Require(ids.size() == std::get<0>(step).size(), "the places do not fit the ids");
             return self.ChooseEach(ToStep(step), ids);
           })
      .def("choose_total",
           [](Lengths& self, const StepTuple& step) { return self.ChooseTotal(ToStep(step)); })
      .def("choose_even",
           [](Lengths& self, const StepTuple& step, const Numbers& lengths) {
             Require(!lengths.empty(), "there is no length to choose");
             return self.ChooseEven(ToStep(step), lengths);
           })
      .def("share",
           [](const Lengths& self, const IdList& ids, const Numbers& places, int64_t total) {
             Require(ids.size() == places.size(), "the places do not fit the ids");
             return self.Share(ids, places, total);
           })
      .def("cut", &Cut)
      .def("learn",
           [](Lengths& self, int32_t length, double seconds) {
             self.Learn(ToStep({{length}, length + 1, 0, false, false}), seconds);
           })
      .def("launch", [](Lengths& self) { self.Launch(core::Clock::now()); })
      .def("pause", &Lengths::Pause)
      .def_prop_ro("wants_drafts", &Lengths::wants_drafts)
      .def_prop_ro("head_passes", &Lengths::head_passes)
      .def_prop_ro("draft_cost", &Lengths::draft_cost)
      .def_prop_ro("unprofitable_steps", &Lengths::unprofitable_steps);
}

}  // namespace draftd::python
