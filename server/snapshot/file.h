// One corpus's file in the state folder: reading it, and bringing it up to date.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/files.h"
#include "proto/corpus_file/file.h"
#include "server/corpus/store.h"

namespace draftd {

// What a corpus's file holds.
struct SavedCorpus {
  CorpusVersion version;
  // Unset for a file of an earlier version, to which nothing can be appended.
  std::optional<SnapshotEnd> end;
  uint64_t place_changes = 0;  // As StreamPlace counts them.
};

// Adds the corpus in the file to the store, whole or not at all, as CorpusStore::Restore does. It
// must be a corpus that `belongs` accepts.
absl::StatusOr<std::pair<CorpusName, SavedCorpus>> RestoreFile(
    const std::string& path, CorpusStore& store,
    absl::FunctionRef<bool(const CorpusName&)> belongs);

// Whether the file's header says that its corpus may expire. It checks nothing.
bool MayExpire(const std::string& path);

// When it was last written, as WallTime counts.
absl::StatusOr<int64_t> TimeOfFile(const std::string& path);

// A change to a file, made in two steps with a sync between them. The first writes whatever is new,
// where no reader looks yet. The second makes it count, with one rename or one small write. So a
// crash at any point leaves the old corpus or the new. Not thread-safe.
class FileUpdate {
 public:
  struct Options {
    // Whether each step syncs what it wrote. If not, the caller must sync the file system after it.
    bool sync;
    // Whether to rewrite a file that is mostly evicted text, which takes long for a large corpus.
    bool compact;
  };

  // The first step. It appends if it can. `saved` is null if the file's contents are not known.
  // After an error the file still holds what it did, and takes no more room.
  static absl::StatusOr<FileUpdate> Prepare(const std::string& path, const CorpusCopy& corpus,
                                            const SavedCorpus* saved, const Options& options);
  // The second step. After an error the file holds the old corpus or the new.
  absl::StatusOr<SavedCorpus> Commit() &&;

 private:
  FileUpdate(std::string path, const CorpusVersion& version, bool sync)
      : path_(std::move(path)), version_(version), sync_(sync) {}

  absl::Status Rewrite(const CorpusCopy& corpus);
  // NOT_FOUND if the file is not as `saved` says.
  absl::Status Append(const CorpusCopy& corpus, const SavedCorpus& saved);
  // The lines from `first` on, and the writers that have changed since `place_changes`.
  absl::Status WriteNews(const FileDescriptor& file, const CorpusCopy& corpus, uint64_t first,
                         uint64_t place_changes);
  absl::Status WriteLines(const FileDescriptor& file, const CorpusText& text, uint64_t begin,
                          uint64_t end, const StoredOrigin& origin);
  absl::Status WritePlace(const FileDescriptor& file, const StreamPlace& place, uint64_t since);
  absl::Status WriteFrame(const FileDescriptor& file, absl::string_view payload);
  absl::Status WriteHeader(const FileDescriptor& file) const;
  absl::Status Sync(const FileDescriptor& file) const;

  std::string path_;
  CorpusVersion version_;
  uint64_t place_changes_ = 0;
  bool sync_;
  SnapshotEnd end_;
  // Set for a rewrite. The file is removed unless it has been renamed.
  struct Remove {
    void operator()(std::string* path) const;
  };
  std::unique_ptr<std::string, Remove> temporary_;
};

// Whether the file holds that version and, with `compact`, no more evicted text than is worth
// keeping.
bool IsCurrent(const SavedCorpus& saved, const CorpusVersion& now, bool compact);

}  // namespace draftd
