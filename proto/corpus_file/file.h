// Reads and writes the files that hold a corpus. docs/design/formats.md gives their formats.
//
// An export has version 1: the messages that would load the corpus. A snapshot has version 3: the
// corpus's lines and where each came from, to which more can be appended. Version 2 has only lines.
#pragma once

#include <functional>
#include <istream>
#include <span>
#include <string>

#include "proto/corpus_file/frames.h"
#include "proto/corpus_file/lines.h"

namespace draftd {

// Replaces the file with all that `source` gives its sink, in version 1, or leaves it as it was.
// Only its owner can read it.
absl::Status WriteCorpusFile(const std::string& path,
                             const std::function<absl::Status(const CorpusSink&)>& source);

// For any version. The sink gets the last message only if the whole file is sound. DATA_LOSS for
// a damaged file, and FAILED_PRECONDITION for one of a later version.
absl::Status ReadCorpusFile(const std::string& path, const CorpusSink& sink);
absl::Status ReadCorpus(std::istream& file, const CorpusSink& sink);

// The part of a snapshot that is written over, once what it describes is on disk.
struct SnapshotHeader {
  static SnapshotHeader Make(uint64_t frame_bytes, uint64_t evicted_lines, bool may_expire);

  uint64_t frame_bytes;    // Whatever follows those is an append that never finished.
  uint64_t evicted_lines;  // The file's first lines, which are no longer part of the corpus.
  uint64_t may_expire;
  uint64_t checksum;
};

// The start of a frame that says where the corpus is in a stream of its broker's. No line starts as
// it does. The writers that have changed since the last such frame follow it.
struct StoredPlace {
  static constexpr int64_t kMark = -2;
  static constexpr int64_t kLoadsMark = -4;  // For the stream of loads.
  struct Writer {
    uint64_t id;
    uint64_t lines;
  };

  int64_t mark = kMark;
  uint64_t stream = 0;
  uint64_t sequence = 0;
  int64_t oldest = 0;
};

// A frame that says where the lines after it came from.
struct StoredOrigin {
  static constexpr int64_t kMark = -3;

  int64_t mark = kMark;
  uint64_t loaded = 0;  // 1 for a load, which the other two describe, and 0 for published text.
  uint64_t writer = 0;
  int64_t time = 0;
};

struct SnapshotReader {
  // Gets the corpus's names, and may_expire.
  CorpusSink on_names;
  // Gets the lines that have not been evicted, in order.
  std::function<absl::Status(std::span<const StoredLine>, const StoredOrigin&)> on_lines;
  std::function<void(const StoredPlace&, std::span<const StoredPlace::Writer>)> on_place =
      [](auto&&...) {};
};

// What appending to a snapshot needs to know of it.
struct SnapshotEnd {
  uint64_t evicted_lines = 0;
  FrameChain chain;
};

// Each reads the rest of a file, after ReadCorpusVersion. The first is for version 1.
absl::Status ReadMessages(std::istream& file, const CorpusSink& sink);
absl::StatusOr<SnapshotEnd> ReadLines(std::istream& file, uint64_t version,
                                      const SnapshotReader& reader);

}  // namespace draftd
