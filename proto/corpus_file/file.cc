#include "proto/corpus_file/file.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "absl/strings/match.h"
#include "base/files.h"
#include "base/status_macros.h"

namespace draftd {
namespace {

// False unless that is a whole frame of a place.
bool ReadPlace(absl::string_view payload, const SnapshotReader& reader) {
  StoredPlace place;
  if (payload.size() < sizeof(place)) return false;
  std::memcpy(&place, payload.data(), sizeof(place));
  if (place.mark != StoredPlace::kMark && place.mark != StoredPlace::kLoadsMark) return false;
  payload.remove_prefix(sizeof(place));
  std::vector<StoredPlace::Writer> writers(payload.size() / sizeof(StoredPlace::Writer));
  if (payload.size() % sizeof(StoredPlace::Writer) != 0) return false;
  std::ranges::copy(payload, reinterpret_cast<char*>(writers.data()));
  reader.on_place(place, writers);
  return true;
}

bool ReadOrigin(absl::string_view payload, StoredOrigin& origin) {
  if (payload.size() != sizeof(origin) || !absl::StartsWith(payload, BytesOf(origin.mark))) {
    return false;
  }
  std::memcpy(&origin, payload.data(), sizeof(origin));
  return true;
}

}  // namespace

absl::Status WriteCorpusFile(const std::string& path,
                             const std::function<absl::Status(const CorpusSink&)>& source) {
  DRAFTD_ASSIGN_OR_RETURN(const auto file, NewFile::Create(path, 0600));
  DRAFTD_RETURN_IF_ERROR(
      file->Write(BytesOf(CorpusPreamble{.version = CorpusPreamble::kMessages})));
  FrameChain chain;
  bool whole = false;
  DRAFTD_RETURN_IF_ERROR(source([&](const v1::LoadRequest& message) {
    whole = message.commit();
    return file->Write(chain.Add(message.SerializeAsString()));
  }));
  return whole ? file->Commit() : absl::DataLossError("the corpus came without its end");
}

absl::Status ReadCorpusFile(const std::string& path, const CorpusSink& sink) {
  std::ifstream file(path, std::ios::binary);
  return file ? ReadCorpus(file, sink) : FileError("read", path);
}

absl::Status ReadCorpus(std::istream& file, const CorpusSink& sink) {
  DRAFTD_ASSIGN_OR_RETURN(const uint64_t version, ReadCorpusVersion(file));
  if (version == CorpusPreamble::kMessages) return ReadMessages(file, sink);
  std::unique_ptr<LinesToMessages> messages;
  const auto on_names = [&](const v1::LoadRequest& names) {
    messages = std::make_unique<LinesToMessages>(names, sink);
    return absl::OkStatus();
  };
  const auto on_lines = [&](std::span<const StoredLine> lines, const StoredOrigin&) {
    for (const StoredLine& line : lines) DRAFTD_RETURN_IF_ERROR(messages->Add(line));
    return absl::OkStatus();
  };
  DRAFTD_RETURN_IF_ERROR(ReadLines(file, version, {on_names, on_lines}).status());
  return messages->Finish();
}

SnapshotHeader SnapshotHeader::Make(uint64_t frame_bytes, uint64_t evicted_lines, bool may_expire) {
  SnapshotHeader header = {frame_bytes, evicted_lines, may_expire ? 1U : 0U, 0};
  header.checksum = Checksum(BytesOf(header).substr(0, offsetof(SnapshotHeader, checksum)), 0);
  return header;
}

absl::Status ReadMessages(std::istream& file, const CorpusSink& sink) {
  FrameChain chain;
  for (v1::LoadRequest message; !message.commit();) {
    DRAFTD_RETURN_IF_ERROR(chain.Read(file, message));
    if (message.commit() && file.peek() != std::istream::traits_type::eof()) return chain.Damaged();
    DRAFTD_RETURN_IF_ERROR(sink(message));
  }
  return absl::OkStatus();
}

absl::StatusOr<SnapshotEnd> ReadLines(std::istream& file, uint64_t version,
                                      const SnapshotReader& reader) {
  SnapshotHeader header = {};
  if (!ReadValue(file, header) ||
      BytesOf(header) != BytesOf(SnapshotHeader::Make(header.frame_bytes, header.evicted_lines,
                                                      header.may_expire != 0))) {
    return absl::DataLossError("the corpus file is damaged or cut short in its header");
  }
  FrameChain chain;
  v1::LoadRequest names;
  DRAFTD_RETURN_IF_ERROR(chain.Read(file, names));
  if (names.commit() || !names.documents().empty()) return chain.Damaged();
  names.set_may_expire(header.may_expire != 0);
  DRAFTD_RETURN_IF_ERROR(reader.on_names(names));

  uint64_t to_skip = header.evicted_lines;
  std::string payload;
  std::vector<StoredLine> lines;
  StoredOrigin origin;
  while (chain.bytes < header.frame_bytes) {
    DRAFTD_RETURN_IF_ERROR(chain.Read(file, payload));
    if (ReadPlace(payload, reader)) continue;
    if (version == CorpusPreamble::kLinesWithOrigins && ReadOrigin(payload, origin)) continue;
    if (payload.empty() || payload.size() % sizeof(StoredLine) != 0) return chain.Damaged();
    lines.resize(payload.size() / sizeof(StoredLine));
    std::memcpy(lines.data(), payload.data(), payload.size());
    const size_t skipped = std::min<uint64_t>(to_skip, lines.size());
    to_skip -= skipped;
    DRAFTD_RETURN_IF_ERROR(reader.on_lines(std::span(lines).subspan(skipped), origin));
  }
  if (chain.bytes != header.frame_bytes || to_skip > 0) return chain.Damaged();
  return SnapshotEnd{header.evicted_lines, chain};
}

}  // namespace draftd
