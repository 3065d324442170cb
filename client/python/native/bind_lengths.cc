#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "client/core/lengths.h"
#include "client/python/native/bindings.h"

namespace draftd::python {

void BindLengths(nb::module_& module) {
  using core::Lengths;
  using core::StepCosts;
  using Places = const std::vector<int32_t>&;
  nb::class_<core::LearnedCost>(module, "LearnedCost")
      .def(nb::init())
      .def("add", &core::LearnedCost::Add)
      .def_prop_ro("value", &core::LearnedCost::value);
  nb::class_<StepCosts>(module, "StepCosts")
      .def("__init__", [](StepCosts* self, const std::map<int64_t, double>& timings,
                          int64_t most_tokens, double reading, std::vector<int64_t> graph_sizes) {
        Require(!timings.empty() && most_tokens >= 0, "no step has been timed");
        new (self) StepCosts(timings, most_tokens, reading, std::move(graph_sizes));
      });
  nb::class_<Lengths>(module, "Lengths")
      .def(nb::init<int32_t, int32_t>())
      .def("note",
           [](Lengths& self, const std::vector<uint64_t>& ids, const std::vector<float>& chances) {
             Require(chances.size() == ids.size() * self.width(), "the chances do not fit the ids");
             self.Note(ids, chances);
           })
      .def("choose_each",
           [](Lengths& self, const StepCosts& costs, Places places, int64_t tokens, int64_t context,
              const std::vector<uint64_t>& ids) {
             Require(ids.size() == places.size(), "the places do not fit the ids");
             return self.ChooseEach(costs, {places, tokens, context}, ids);
           })
      .def("choose_total",
           [](Lengths& self, const StepCosts& costs, Places places, int64_t tokens,
              int64_t context) {
             return self.ChooseTotal(costs, {places, tokens, context});
           })
      .def("choose_even",
           [](Lengths& self, const StepCosts& costs, Places places, int64_t tokens, int64_t context,
              Places lengths) {
             Require(!lengths.empty(), "there is no length to choose");
             return self.ChooseEven(costs, {places, tokens, context}, lengths);
           })
      .def_prop_ro("draft_cost", &Lengths::draft_cost)
      .def_prop_ro("unprofitable_steps", &Lengths::unprofitable_steps);
}

}  // namespace draftd::python
