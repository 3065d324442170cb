// The files in which loads and drops wait for the broker across a restart.
#pragma once

#include <string>
#include <vector>

#include "server/fleet/change.h"

namespace draftd::fleet {

struct SavedChange {
  Change change;
  std::string path;
};

absl::Status MakeBacklogFolder(const std::string& state_folder);
// Oldest first. It removes the files that are partly written, and those that are damaged, which it
// logs: neither could be sent, and no drop would find their text.
absl::StatusOr<std::vector<SavedChange>> ReadBacklog(const std::string& state_folder,
                                                     const Log& log);

// A path for the change. It is empty if `state_folder` is.
std::string BacklogPath(const std::string& state_folder, const Change& change);
// Returns once it is on disk at that path. A drop needs no free space, since all of it is in the
// name of an empty file.
absl::Status SaveChange(Change& change, const std::string& path);
// Returns once the disk has no such file.
absl::Status RemoveChange(const std::string& path);

}  // namespace draftd::fleet
