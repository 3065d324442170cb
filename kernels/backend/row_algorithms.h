// The algorithms that handle each row by itself, and so need no code in either back end.
//
// One is a struct with these two functions. On the GPU a warp runs it for each row of a batch, if
// it takes any of them. On the CPU one thread runs it for each row that it takes.
//
//   static bool Takes(const Row& row);
//   // Does nothing for a row that it does not take.
//   template <typename Lanes> static DRAFTD_HD void Run(const BatchView& batch, int32_t row);
//
// ngram's scan and blend share work between rows or between warps, so each has launchers of its
// own.
#pragma once

#include <tuple>

#include "kernels/automaton/step.h"

namespace draftd {

using RowAlgorithms = std::tuple<automaton::Step>;

}  // namespace draftd
