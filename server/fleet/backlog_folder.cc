#include "server/fleet/backlog_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/escape.h"
#include "base/files.h"

namespace draftd::fleet {
namespace {

std::string BacklogIn(const std::string& state_folder) { return state_folder + "/backlog"; }

// It is called TOPIC-TIME.drop.
absl::StatusOr<Change> ReadDrop(const std::filesystem::path& path) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(path.stem().string(), '-');
  int64_t time = 0;
  const bool sound = parts.first.size() == kTopicBytes &&
                     parts.first.find_first_not_of("0123456789abcdef") == std::string::npos &&
                     absl::SimpleAtoi(parts.second, &time);
  if (!sound) return absl::DataLossError("its name is not that of a drop");
  return Change::DropOfTopic(parts.first, time);
}

}  // namespace

absl::Status MakeBacklogFolder(const std::string& state_folder) {
  const std::string folder = BacklogIn(state_folder);
  if (mkdir(folder.c_str(), 0700) == 0) return SyncFolderOf(folder);
  return errno == EEXIST ? absl::OkStatus() : FileError("make", folder);
}

absl::StatusOr<std::vector<SavedChange>> ReadBacklog(const std::string& state_folder,
                                                     const Log& log) {
  const std::string folder = BacklogIn(state_folder);
  std::vector<SavedChange> changes;
  std::error_code error;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, error)) {
    if (path.extension() == ".tmp") unlink(path.c_str());
    if (path.extension() != ".change" && path.extension() != ".drop") continue;
    absl::StatusOr<Change> change =
        path.extension() == ".drop" ? ReadDrop(path) : Change::Read(path);
    if (change.ok()) {
      changes.push_back({*std::move(change), path});
    } else if (!absl::IsDataLoss(change.status())) {
      return change.status();
    } else if (unlink(path.c_str()) == 0) {
      log(true, Escaped(path.native()) + " was damaged, and is removed without being sent");
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) return FileError("list", folder);
  std::ranges::sort(changes, {}, [](const auto& saved) { return saved.change.header().time(); });
  return changes;
}

std::string BacklogPath(const std::string& state_folder, const Change& change) {
  if (state_folder.empty()) return "";
  const std::string folder = BacklogIn(state_folder);
  const Message& header = change.header();
  return header.drop() ? absl::StrCat(folder, "/", TopicOf(header), "-", header.time(), ".drop")
                       : absl::StrCat(folder, "/", absl::Hex(header.writer()), ".change");
}

absl::Status SaveChange(Change& change, const std::string& path) {
  if (!change.header().drop()) return change.MoveTo(path);
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  return file.valid() ? SyncFolderOf(path) : FileError("write", path);
}

absl::Status RemoveChange(const std::string& path) {
  if (unlink(path.c_str()) == 0) return SyncFolderOf(path);
  return errno == ENOENT ? absl::OkStatus() : FileError("remove", path);
}

}  // namespace draftd::fleet
