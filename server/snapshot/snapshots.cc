#include "server/snapshot/snapshots.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "base/random_id.h"
#include "server/snapshot/messages.h"

namespace draftd {
namespace {

// Syncing one file takes milliseconds. For more than this many, two syncs of the whole file system
// are faster.
constexpr size_t kMostSyncedSingly = 16;
// A load waits for the group that its corpus is in.
constexpr size_t kGroupSize = 8192;
constexpr const char* kAside = ".aside-";

}  // namespace

absl::StatusOr<std::unique_ptr<Snapshots>> Snapshots::Open(const std::filesystem::path& folder,
                                                           CorpusStore& store,
                                                           std::vector<absl::Status>& problems) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return FileError("make", folder);
  DRAFTD_ASSIGN_OR_RETURN(FileDescriptor lock, LockFile(folder / "lock", folder));
  std::unique_ptr<Snapshots> snapshots(new Snapshots(folder, store, std::move(lock)));
  DRAFTD_RETURN_IF_ERROR(snapshots->RestoreAll(problems));
  store.FinishRestoring();
  return snapshots;
}

absl::Status Snapshots::RestoreAll(std::vector<absl::Status>& problems) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, error)) {
    const std::string& path = entry.path().native();
    if (path.ends_with(".corpus.tmp")) unlink(path.c_str());
    if (path.ends_with(".corpus")) paths.push_back(path);
    if (entry.path().extension().native().starts_with(kAside)) set_aside_.insert(path);
  }
  if (error) return FileError("list", folder_);
  // If not all fit the limits, those that were loaded into have the first claim.
  std::partition(paths.begin(), paths.end(), std::not_fn(MayExpire));
  for (const std::string& path : paths) {
    const absl::Status status = Catching([&] { return Restore(path); });
    if (status.ok()) continue;
    // Otherwise the next corpus of that name would write over it.
    const std::string aside = absl::StrCat(path, kAside, absl::Hex(RandomId()));
    if (rename(path.c_str(), aside.c_str()) != 0) return FileError("set aside", path);
    set_aside_.insert(aside);
    problems.emplace_back(status.code(),
                          absl::StrCat("set aside as ", Escaped(aside), ": ", status.message()));
  }
  return absl::OkStatus();
}

absl::Status Snapshots::Save(const CorpusName& name) {
  return SaveTogether({&name, 1}, /*compact=*/false);
}

absl::Status Snapshots::SaveChanged(bool compact) {
  const std::vector<CorpusName> names = Changed(compact);
  const size_t group = names.size() > kMostSyncedSingly ? kGroupSize : 1;
  absl::Status first;
  for (size_t at = 0; at < names.size(); at += group) {
    first.Update(
        SaveTogether(std::span(names).subspan(at, std::min(group, names.size() - at)), compact));
  }
  return first;
}

absl::StatusOr<bool> Snapshots::SaveDrop(const CorpusName& name, int64_t time) {
  absl::StatusOr<bool> removed = RemoveSetAside(HashOf(name), time);
  if (const absl::Status status = Save(name); !status.ok()) {
    {
      const MutexLock lock(mutex_);
      if (files_.contains(name)) return status;
    }
    // The old file has gone, so the drop holds. What has come since may fit in its place.
    Save(name).IgnoreError();
  }
  return removed;
}

absl::StatusOr<bool> Snapshots::RemoveSetAside(const std::string& hash, int64_t time) const {
  const std::string prefix = folder_ / (hash + ".corpus" + kAside);
  bool removed = false;
  for (auto at = set_aside_.lower_bound(prefix); at != set_aside_.end() && at->starts_with(prefix);
       ++at) {
    const absl::StatusOr<int64_t> written = TimeOfFile(*at);
    if (absl::IsNotFound(written.status()) || written.value_or(0) >= time) continue;
    if (unlink(at->c_str()) != 0 && errno != ENOENT) return FileError("remove", *at);
    removed = true;
  }
  if (removed) DRAFTD_RETURN_IF_ERROR(SyncFolderOf(prefix));
  return removed;
}

std::vector<std::string> Snapshots::SetAsideHashes() const {
  std::vector<std::string> hashes;
  for (const std::string& path : set_aside_) {
    std::string hash = std::filesystem::path(path).stem().stem();
    if (hash.size() == 64 && std::ranges::all_of(hash, absl::ascii_isxdigit)) {
      hashes.push_back(std::move(hash));
    }
  }
  return hashes;
}

size_t Snapshots::CountOldFiles() {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(
      files_, [](const auto& entry) { return entry.second.saved && !entry.second.saved->end; });
}

std::string Snapshots::PathOf(const CorpusName& name) const {
  return folder_ / (HashOf(name) + ".corpus");
}

absl::Status Snapshots::Restore(const std::string& path) {
  const auto belongs = [&](const CorpusName& name) { return PathOf(name) == path; };
  DRAFTD_ASSIGN_OR_RETURN(const auto restored, RestoreFile(path, store_, belongs));
  const MutexLock lock(mutex_);
  files_[restored.first] = {.exists = true, .saved = restored.second};
  return absl::OkStatus();
}

std::vector<CorpusName> Snapshots::Changed(bool compact) {
  std::map<CorpusName, CorpusVersion> versions;
  for (const auto& corpus : store_.All()) {
    versions.emplace_hint(versions.end(), corpus->key().full_name(), corpus->version());
  }
  std::vector<CorpusName> names;
  const MutexLock lock(mutex_);
  for (const auto& [name, file] : files_) {
    const auto now = versions.extract(name);
    const bool current = now && file.saved && IsCurrent(*file.saved, now.mapped(), compact);
    if (!current) names.push_back(name);
  }
  for (const auto& [name, version] : versions) names.push_back(name);
  return names;
}

absl::Status Snapshots::SaveTogether(std::span<const CorpusName> names, bool compact) {
  std::vector<Turn> turns = Claim(names);
  absl::Status status = Catching([&] { return Write(turns, compact); });
  Release(turns);
  return status;
}

std::vector<Snapshots::Turn> Snapshots::Claim(std::span<const CorpusName> names) {
  std::vector<Turn> turns(names.size());
  for (size_t i = 0; i < names.size(); ++i) turns[i].name = names[i];
  const MutexLock lock(mutex_);
  const auto claimed = [this](const CorpusName& name)
                           ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return files_[name].claimed; };
  while (std::ranges::any_of(names, claimed)) released_.Wait(mutex_);
  for (Turn& turn : turns) {
    File& file = files_[turn.name];
    file.claimed = true;
    turn.has_file = file.exists;
    turn.saved = file.saved;
  }
  return turns;
}

void Snapshots::Release(std::span<const Turn> turns) {
  const MutexLock lock(mutex_);
  for (const Turn& turn : turns) {
    if (turn.has_file) {
      files_[turn.name] = {.exists = true, .saved = turn.saved};
    } else {
      files_.erase(turn.name);
    }
  }
  released_.NotifyAll();
}

absl::Status Snapshots::Write(std::span<Turn> turns, bool compact) const {
  const bool singly = turns.size() == 1;
  absl::Status first;
  for (Turn& turn : turns) first.Update(Prepare(turn, {.sync = singly, .compact = compact}));
  if (!singly) DRAFTD_RETURN_IF_ERROR(SyncAll());
  for (Turn& turn : turns) first.Update(Commit(turn, singly));
  const absl::Status synced = singly ? absl::OkStatus() : SyncAll();
  if (!synced.ok()) {
    for (Turn& turn : turns) turn = {.name = std::move(turn.name), .has_file = true};
  }
  first.Update(synced);
  return first;
}

absl::Status Snapshots::Prepare(Turn& turn, const FileUpdate::Options& options) const {
  const absl::StatusOr<CorpusCopy> corpus = store_.Copy(turn.name);
  turn.remove = !corpus.ok() && turn.has_file;
  if (!corpus.ok()) return absl::OkStatus();
  const SavedCorpus* const saved = turn.saved ? &*turn.saved : nullptr;
  if (saved != nullptr && IsCurrent(*saved, corpus->version, options.compact)) {
    return absl::OkStatus();
  }
  // The file of a corpus that has been dropped goes even if its successor's cannot be written.
  turn.remove = saved != nullptr && saved->version.id != corpus->version.id;
  DRAFTD_ASSIGN_OR_RETURN(turn.update,
                          FileUpdate::Prepare(PathOf(turn.name), *corpus, saved, options));
  return absl::OkStatus();
}

absl::Status Snapshots::Commit(Turn& turn, bool sync) const {
  if (turn.update) {
    turn.has_file = true;
    turn.saved.reset();
    DRAFTD_ASSIGN_OR_RETURN(turn.saved, std::move(*turn.update).Commit());
  } else if (turn.remove) {
    const std::string path = PathOf(turn.name);
    turn.saved.reset();
    if (unlink(path.c_str()) != 0 && errno != ENOENT) return FileError("remove", path);
    if (sync) DRAFTD_RETURN_IF_ERROR(SyncFolderOf(path));
    turn.has_file = false;
  }
  return absl::OkStatus();
}

absl::Status Snapshots::SyncAll() const {
  return syncfs(lock_.get()) == 0 ? absl::OkStatus() : FileError("sync", folder_);
}

}  // namespace draftd
