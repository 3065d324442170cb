// The algorithms that handle each row by itself, and so need no code in either back end.
//
// One is a class with the members below. On the GPU a block of up to kWarps runs it for each row of
// a batch, if it takes any of them. On the CPU one thread runs it for each row that it takes.
//
//   static constexpr int kWarps;
//   using Shared = ...;  // What a row's threads share.
//   static bool Takes(const Row& row);
//   // Does nothing for a row that it does not take.
//   template <typename Team> static DRAFTD_HD void Run(const BatchView&, int32_t row, Shared&);
//
// ngram's scan shares work between rows, and blend between cores, so each has launchers of its own.
#pragma once

#include <tuple>

#include "kernels/automaton/step.h"

namespace draftd {

using RowAlgorithms = std::tuple<automaton::Step>;

}  // namespace draftd
