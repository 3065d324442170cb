// Keeps a daemon's corpora in a state folder, with a file for each, so that they outlive it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/file_descriptor.h"
#include "server/snapshot/file.h"

namespace draftd {

// Thread-safe. The calling thread writes the files, from copies, so no step waits for the disk.
class Snapshots {
 public:
  // Makes and locks the folder, and restores its corpora. A file that cannot be restored whole is
  // set aside, and adds to `problems`. The store must outlive the result.
  static absl::StatusOr<std::unique_ptr<Snapshots>> Open(const std::filesystem::path& folder,
                                                         CorpusStore& store,
                                                         std::vector<absl::Status>& problems);

  // Returns once the folder shows the corpus, or its absence, as of this call. It writes only what
  // has changed. After an error SaveChanged tries again.
  absl::Status Save(const CorpusName& name);
  // The same for each corpus that has changed. With `compact`, it also rewrites the files that are
  // mostly evicted text. Returns the first error, having tried them all.
  absl::Status SaveChanged(bool compact = true);
  // Follows a drop that was made at that time. Returns once no file has text that the drop has
  // removed, even on a full disk. The corpus's files that were set aside go too, unless they were
  // written since. Returns whether there were any.
  absl::StatusOr<bool> SaveDrop(const CorpusName& name, int64_t time = INT64_MAX);

  // For a corpus whose name is not known: the second half of SaveDrop, by the hash of the name; and
  // the hash of each file that was set aside when the folder was opened.
  absl::StatusOr<bool> RemoveSetAside(const std::string& hash, int64_t time) const;
  std::vector<std::string> SetAsideHashes() const;

  // How many corpora have a file of an earlier version.
  size_t CountOldFiles();

 private:
  // One corpus's part in a save.
  struct Turn {
    CorpusName name;
    // Whether there may be a file, and what it holds if that is known.
    bool has_file = false;
    std::optional<SavedCorpus> saved;
    // What the first step has found to do. `remove` counts only if there is no update.
    std::optional<FileUpdate> update;
    bool remove = false;
  };

  Snapshots(std::filesystem::path folder, CorpusStore& store, FileDescriptor lock)
      : folder_(std::move(folder)), store_(store), lock_(std::move(lock)) {}

  std::string PathOf(const CorpusName& name) const;
  absl::Status RestoreAll(std::vector<absl::Status>& problems);
  absl::Status Restore(const std::string& path);
  std::vector<CorpusName> Changed(bool compact);

  absl::Status SaveTogether(std::span<const CorpusName> names, bool compact);
  // Waits until no other thread is saving any of them, and keeps others from that until Release.
  std::vector<Turn> Claim(std::span<const CorpusName> names);
  void Release(std::span<const Turn> turns);
  absl::Status Write(std::span<Turn> turns, bool compact) const;
  absl::Status Prepare(Turn& turn, const FileUpdate::Options& options) const;
  absl::Status Commit(Turn& turn, bool sync) const;
  absl::Status SyncAll() const;

  const std::filesystem::path folder_;
  CorpusStore& store_;
  const FileDescriptor lock_;
  std::set<std::string> set_aside_;  // Paths. It does not change once Open has returned.

  struct File {
    bool claimed = false;
    bool exists = false;               // Or may.
    std::optional<SavedCorpus> saved;  // Unset after an error that leaves its contents in doubt.
  };
  Mutex mutex_;
  CondVar released_;
  std::map<CorpusName, File> files_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
