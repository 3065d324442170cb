#include "server/snapshot/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "server/snapshot/messages.h"

namespace draftd {
namespace {

constexpr uint64_t kFramesOffset = sizeof(CorpusPreamble) + sizeof(SnapshotHeader);
constexpr uint64_t kFrameLines = 4096;

absl::Status AddLines(std::span<const StoredLine> stored, const StoredOrigin& origin,
                      CorpusLoad& load) {
  std::vector<blend::Line> lines(stored.size());
  std::ranges::transform(stored, lines.begin(), FromStored);
  DRAFTD_RETURN_IF_ERROR(load.Add(lines));
  if (origin.loaded == 0) return absl::OkStatus();
  return load.MarkLoaded(lines.size(), {.writer = origin.writer, .time = origin.time});
}

// Versions 1 and 2 say only whether anything was ever loaded, and give a time only for a corpus
// that was always shared. The guesses err towards keeping text.
absl::Status GuessOrigins(const std::string& path, LoadAssembler& assembler, StreamPlace& place) {
  if (place.oldest == 0) {
    DRAFTD_ASSIGN_OR_RETURN(place.oldest, TimeOfFile(path));
  }
  if (assembler.may_expire()) return absl::OkStatus();
  return assembler.load().MarkLoaded(assembler.load().text().size(), {.time = place.oldest});
}

// Rewriting once half of a file is evicted text costs no more than writing that text did.
bool MostlyEvicted(uint64_t evicted_lines, const CorpusVersion& version) {
  return evicted_lines > version.end - version.begin;
}

bool CanAppend(const SavedCorpus& saved, const CorpusVersion& now, bool compact) {
  if (!saved.end || saved.version.id != now.id || now.begin > saved.version.end) return false;
  return !compact ||
         !MostlyEvicted(saved.end->evicted_lines + (now.begin - saved.version.begin), now);
}

}  // namespace

absl::StatusOr<std::pair<CorpusName, SavedCorpus>> RestoreFile(
    const std::string& path, CorpusStore& store,
    absl::FunctionRef<bool(const CorpusName&)> belongs) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return FileError("read", path);
  DRAFTD_ASSIGN_OR_RETURN(const uint64_t format, ReadCorpusVersion(file));
  LoadAssembler assembler(store, kAnyone, /*restoring=*/true);
  const CorpusSink take = std::bind_front(&LoadAssembler::Take, &assembler);
  SavedCorpus saved = {};
  StreamPlace place;
  if (format == CorpusPreamble::kMessages) {
    DRAFTD_RETURN_IF_ERROR(ReadMessages(file, take));
  } else {
    const auto add = [&](auto lines, const StoredOrigin& origin) {
      return AddLines(lines, origin, assembler.load());
    };
    const auto note = [&](const StoredPlace& stored, auto writers) {
      auto& [text, loads] = place.positions;
      (stored.mark == StoredPlace::kLoadsMark ? loads : text) = {stored.stream, stored.sequence};
      place.oldest = stored.oldest;
      for (const auto& writer : writers) place.Note({writer.id, 0, stored.oldest}, writer.lines);
    };
    DRAFTD_ASSIGN_OR_RETURN(saved.end, ReadLines(file, format, {take, add, note}));
    saved.place_changes = place.changes();
  }
  if (format != CorpusPreamble::kLinesWithOrigins) {
    saved.end.reset();
    DRAFTD_RETURN_IF_ERROR(GuessOrigins(path, assembler, place));
  }
  const CorpusName name = assembler.load().key().full_name();
  if (!belongs(name)) return absl::DataLossError("the file's name is not that of the corpus in it");
  DRAFTD_ASSIGN_OR_RETURN(saved.version,
                          store.Restore(assembler.load(), assembler.may_expire(), place));
  return std::pair(name, saved);
}

bool MayExpire(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  SnapshotHeader header = {};
  return ReadCorpusVersion(file).value_or(0) >= CorpusPreamble::kLines && ReadValue(file, header) &&
         header.may_expire != 0;
}

absl::StatusOr<int64_t> TimeOfFile(const std::string& path) {
  struct stat found = {};
  if (stat(path.c_str(), &found) != 0) return FileError("read", path);
  return found.st_mtim.tv_sec * 1'000'000 + found.st_mtim.tv_nsec / 1000;
}

bool IsCurrent(const SavedCorpus& saved, const CorpusVersion& now, bool compact) {
  return saved.version == now &&
         !(compact && saved.end && MostlyEvicted(saved.end->evicted_lines, now));
}

absl::StatusOr<FileUpdate> FileUpdate::Prepare(const std::string& path, const CorpusCopy& corpus,
                                               const SavedCorpus* saved, const Options& options) {
  FileUpdate update(path, corpus.version, options.sync);
  if (saved != nullptr && CanAppend(*saved, corpus.version, options.compact)) {
    const absl::Status status = update.Append(corpus, *saved);
    if (status.ok()) return update;
    if (!absl::IsNotFound(status)) return status;
  }
  DRAFTD_RETURN_IF_ERROR(update.Rewrite(corpus));
  return update;
}

absl::StatusOr<SavedCorpus> FileUpdate::Commit() && {
  if (temporary_) {
    if (rename(temporary_->c_str(), path_.c_str()) != 0) return FileError("write", path_);
    temporary_->clear();
    if (sync_) DRAFTD_RETURN_IF_ERROR(SyncFolderOf(path_));
  } else {
    const FileDescriptor file(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.valid()) return FileError("write", path_);
    DRAFTD_RETURN_IF_ERROR(WriteHeader(file));
    DRAFTD_RETURN_IF_ERROR(Sync(file));
  }
  return SavedCorpus{version_, end_, place_changes_};
}

absl::Status FileUpdate::Rewrite(const CorpusCopy& corpus) {
  temporary_.reset(new std::string(path_ + ".tmp"));
  const FileDescriptor file(
      open(temporary_->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file.valid()) return FileError("write", path_);
  end_ = {};
  DRAFTD_RETURN_IF_ERROR(WriteFrame(file, NamesOf(corpus.key).SerializeAsString()));
  DRAFTD_RETURN_IF_ERROR(WriteNews(file, corpus, corpus.text.begin(), 0));
  DRAFTD_RETURN_IF_ERROR(WriteHeader(file));
  return Sync(file);
}

absl::Status FileUpdate::Append(const CorpusCopy& corpus, const SavedCorpus& saved) {
  end_ = saved.end.value_or(SnapshotEnd());
  end_.evicted_lines += corpus.text.begin() - saved.version.begin;
  const auto size = static_cast<off_t>(kFramesOffset + end_.chain.bytes);
  const FileDescriptor file(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  struct stat found = {};
  if (!file.valid() || fstat(file.get(), &found) != 0) return FileError("write", path_);
  if (found.st_size < size) return absl::NotFoundError("the file has been cut short");
  // What an append that never finished has left behind.
  if (found.st_size > size && ftruncate(file.get(), size) != 0) return FileError("write", path_);
  absl::Status status = WriteNews(file, corpus, saved.version.end, saved.place_changes);
  if (status.ok()) status = Sync(file);
  // A tail would keep a full disk full.
  if (!status.ok() && ftruncate(file.get(), size) != 0) return FileError("write", path_);
  return status;
}

absl::Status FileUpdate::WriteNews(const FileDescriptor& file, const CorpusCopy& corpus,
                                   uint64_t first, uint64_t place_changes) {
  const CorpusText& text = corpus.text;
  for (const auto& [begin, end, stamp] : text.loads()) {
    if (end <= first) continue;
    DRAFTD_RETURN_IF_ERROR(WriteLines(file, text, first, begin, {}));
    const StoredOrigin origin = {.loaded = 1, .writer = stamp.writer, .time = stamp.time};
    DRAFTD_RETURN_IF_ERROR(WriteLines(file, text, std::max(first, begin), end, origin));
    first = end;
  }
  DRAFTD_RETURN_IF_ERROR(WriteLines(file, text, first, text.end(), {}));
  return WritePlace(file, corpus.place, place_changes);
}

absl::Status FileUpdate::WriteLines(const FileDescriptor& file, const CorpusText& text,
                                    uint64_t begin, uint64_t end, const StoredOrigin& origin) {
  if (begin >= end) return absl::OkStatus();
  DRAFTD_RETURN_IF_ERROR(WriteFrame(file, BytesOf(origin)));
  std::string payload;
  for (; begin < end; begin += kFrameLines) {
    payload.clear();
    for (uint64_t number = begin; number < std::min(end, begin + kFrameLines); ++number) {
      const StoredLine line = ToStored(text.line(number));
      payload.append(BytesOf(line).data(), sizeof(line));
    }
    DRAFTD_RETURN_IF_ERROR(WriteFrame(file, payload));
  }
  return absl::OkStatus();
}

absl::Status FileUpdate::WritePlace(const FileDescriptor& file, const StreamPlace& place,
                                    uint64_t since) {
  place_changes_ = place.changes();
  if (const StreamPosition& loads = place.positions.loads; loads.stream != 0) {
    const StoredPlace stored = {StoredPlace::kLoadsMark, loads.stream, loads.sequence,
                                place.oldest};
    DRAFTD_RETURN_IF_ERROR(WriteFrame(file, BytesOf(stored)));
  }
  const auto [stream, sequence] = place.positions.text;
  std::string payload(
      BytesOf(StoredPlace{.stream = stream, .sequence = sequence, .oldest = place.oldest}));
  for (const auto& [id, lines] : place.ChangedSince(since)) {
    payload += std::string(BytesOf(StoredPlace::Writer{id, lines}));
  }
  return WriteFrame(file, payload);
}

absl::Status FileUpdate::WriteFrame(const FileDescriptor& file, absl::string_view payload) {
  const uint64_t offset = kFramesOffset + end_.chain.bytes;
  return WriteAt(file, offset, end_.chain.Add(payload), path_);
}

// It lies within one sector, so a disk writes all of it or none.
absl::Status FileUpdate::WriteHeader(const FileDescriptor& file) const {
  const std::pair start = {
      CorpusPreamble{.version = CorpusPreamble::kLinesWithOrigins},
      SnapshotHeader::Make(end_.chain.bytes, end_.evicted_lines, version_.may_expire)};
  static_assert(sizeof(start) == kFramesOffset);
  return WriteAt(file, 0, BytesOf(start), path_);
}

absl::Status FileUpdate::Sync(const FileDescriptor& file) const {
  return !sync_ || fdatasync(file.get()) == 0 ? absl::OkStatus() : FileError("write", path_);
}

void FileUpdate::Remove::operator()(std::string* path) const {
  const std::unique_ptr<std::string> owned(path);
  if (!path->empty()) unlink(path->c_str());
}

}  // namespace draftd
