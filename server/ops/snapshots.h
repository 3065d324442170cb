// Keeps a file for each corpus in a state folder.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/file_descriptor.h"
#include "server/engine/corpus/store.h"

namespace draftd::ops {

// Thread-safe. Files are written by the calling thread, from images, so no step waits for the disk.
class Snapshots {
 public:
  // Makes and locks the folder, and restores its corpora. A file that cannot be restored is set
  // aside, and adds to `problems`. The store must outlive the result.
  static absl::StatusOr<std::unique_ptr<Snapshots>> Open(const std::filesystem::path& folder,
                                                         CorpusStore& store,
                                                         std::vector<absl::Status>& problems);

  // Returns once the folder shows the corpus, or its absence, as of this call. After an error its
  // old file is still there, and SaveChanged tries again.
  absl::Status Save(const CorpusName& name);
  // The same for each corpus that has changed. Returns the first error, having tried them all.
  absl::Status SaveChanged();

 private:
  Snapshots(std::filesystem::path folder, CorpusStore& store, FileDescriptor lock)
      : folder_(std::move(folder)), store_(store), lock_(std::move(lock)) {}

  std::string PathOf(const CorpusName& name) const;
  absl::Status Restore(const std::string& path);
  absl::Status Write(const CorpusName& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path folder_;
  CorpusStore& store_;
  const FileDescriptor lock_;
  Mutex mutex_;
  // Of each file: a version that it is no older than, if one is known.
  std::map<CorpusName, std::optional<CorpusVersion>> saved_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd::ops
