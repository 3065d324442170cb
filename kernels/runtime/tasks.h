// Dealing the work between two barriers out to a team's groups of lanes.
#pragma once

#include <cstdint>

#include "kernels/runtime/lanes.h"

namespace draftd {

// Tasks of one kind. All of a group's lanes call body(i), for each i below `count`.
template <typename Body>
struct Tasks {
  int count;
  Body body;
};

template <typename Body>
DRAFTD_HD Tasks<Body> GroupTasks(int count, Body body) {
  return {count, body};
}

// One lane calls body(i) for each.
template <typename Lanes, typename Body>
DRAFTD_HD auto LaneTasks(int count, Body body) {
  return GroupTasks(CeilDiv<uint32_t>(count, Lanes::kCount), [count, body](int task) {
    if (const int i = task * Lanes::kCount + Lanes::index(); i < count) body(i);
  });
}

// The groups take the tasks in turn, so the longest should come first. Every thread calls it, with
// its own group's number.
//
// A group finds a task's kind before it jumps anywhere. With a loop for each kind, it would miss
// the instruction cache at each one that it skips.
template <typename Team, typename... Bodies>
DRAFTD_HD void Deal(int group, const Tasks<Bodies>&... kinds) {
  const int total = (kinds.count + ...);
  DRAFTD_NO_UNROLL
  for (int task = group; task < total; task += Team::kGroups) {
    int kind = 0;
    int i = task;
    int end = 0;
    ((end += kinds.count, kind += task >= end ? 1 : 0, i = task >= end ? task - end : i), ...);
    int place = 0;
    static_cast<void>(((kind == place++ && (kinds.body(i), true)) || ...));
  }
}

}  // namespace draftd
