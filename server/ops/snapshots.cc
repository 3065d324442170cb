#include "server/ops/snapshots.h"

#include <sys/stat.h>

#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/random_id.h"
#include "base/sha256.h"
#include "server/ops/corpus_messages.h"

namespace draftd::ops {

absl::StatusOr<std::unique_ptr<Snapshots>> Snapshots::Open(const std::filesystem::path& folder,
                                                           CorpusStore& store,
                                                           std::vector<absl::Status>& problems) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return FileError("make", folder);
  DRAFTD_ASSIGN_OR_RETURN(FileDescriptor lock, LockFile(folder / "lock", folder));
  std::unique_ptr<Snapshots> snapshots(new Snapshots(folder, store, std::move(lock)));
  std::error_code error;
  const std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder, error),
                                                 {});
  if (error) return FileError("list", folder);
  for (const std::filesystem::path& path : paths) {
    if (path.native().ends_with(".corpus.tmp")) unlink(path.c_str());
    const absl::Status status =
        path.extension() == ".corpus" ? snapshots->Restore(path) : absl::OkStatus();
    if (status.ok()) continue;
    // Otherwise the next corpus of that name would write over it.
    const std::string aside = absl::StrCat(path.native(), ".aside-", absl::Hex(RandomId()));
    if (rename(path.c_str(), aside.c_str()) != 0) return FileError("set aside", path);
    problems.emplace_back(
        status.code(),
        absl::StrCat("set aside as ", absl::Utf8SafeCHexEscape(aside), ": ", status.message()));
  }
  const MutexLock guard(snapshots->mutex_);
  for (const auto& [name, version] : store.Versions()) snapshots->saved_[name] = version;
  return snapshots;
}

absl::Status Snapshots::Save(const CorpusName& name) {
  const MutexLock lock(mutex_);
  return Write(name);
}

absl::Status Snapshots::SaveChanged() {
  std::set<CorpusName> changed;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, version] : saved_) changed.insert(name);
    for (const auto& [name, version] : store_.Versions()) {
      const auto found = saved_.find(name);
      changed.insert(name);
      if (found != saved_.end() && found->second == version) changed.erase(name);
    }
  }
  absl::Status first;
  // One at a time, so that a load waits for one file and not for all.
  for (const CorpusName& name : changed) first.Update(Save(name));
  return first;
}

// A hash, because callers choose the names.
std::string Snapshots::PathOf(const CorpusName& name) const {
  return folder_ /
         (Sha256(absl::StrCat(name.first.size(), ":", name.first, name.second)) + ".corpus");
}

absl::Status Snapshots::Restore(const std::string& path) {
  CorpusLoader loader(store_, kAnyone, Fit::kExact);
  bool first = true;
  return ReadCorpusFile(path, [&](const v1::LoadRequest& message) {
    if (std::exchange(first, false) && PathOf({message.tenant(), message.name()}) != path) {
      return absl::DataLossError("the file's name is not that of the corpus in it");
    }
    return loader.Take(message);
  });
}

absl::Status Snapshots::Write(const CorpusName& name) {
  const std::string path = PathOf(name);
  saved_[name].reset();
  if (const absl::StatusOr<CorpusImage> image = store_.Image(name); image.ok()) {
    DRAFTD_RETURN_IF_ERROR(
        WriteCorpusFile(path, [&](const CorpusSink& sink) { return WriteMessages(*image, sink); }));
    saved_[name] = image->version;
    return absl::OkStatus();
  }
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return FileError("remove", path);
  DRAFTD_RETURN_IF_ERROR(SyncFolderOf(path));
  saved_.erase(name);
  return absl::OkStatus();
}

}  // namespace draftd::ops
