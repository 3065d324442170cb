#include "server/fleet/backlog.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "base/escape.h"
#include "base/files.h"
#include "base/random_id.h"
#include "proto/corpus_file/lines.h"

namespace draftd::fleet {
namespace {

size_t BytesTaken(const Change& change) {
  constexpr size_t kLeast = 4096;
  return kLeast + change.header().load_lines() * sizeof(StoredLine);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backlog>> Backlog::Open(const Options& options,
                                                       const Connector& connector, Totals& totals) {
  std::unique_ptr<Backlog> backlog(new Backlog(options, connector, totals));
  const std::string& folder = options.backlog_folder;
  if (folder.empty()) return backlog;
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return FileError("make", folder);
  std::error_code error;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, error)) {
    if (path.extension() == ".tmp") unlink(path.c_str());
    if (path.extension() != ".change") continue;
    if (absl::StatusOr<Change> change = Change::Read(path); change.ok()) {
      backlog->Enqueue(*std::move(change));
    } else {
      options.log(true, Escaped(path.native()) + " is damaged, and is not sent to the broker");
    }
  }
  if (error) return FileError("list", folder);
  return backlog;
}

bool Backlog::Add(Change change) {
  {
    const MutexLock lock(mutex_);
    // Drops have room of their own, so that no load keeps one out.
    const size_t limit = options_.queue_bytes + (change.header().drop() ? SIZE_MAX / 2 : 0);
    if (bytes_ > 0 && bytes_ + BytesTaken(change) > limit) {
      totals_.unsent_tokens += change.tokens();
      return false;
    }
  }
  if (!options_.backlog_folder.empty()) {
    const absl::Status status =
        change.MoveTo(absl::StrCat(options_.backlog_folder, "/", absl::Hex(RandomId()), ".change"));
    if (!status.ok()) {
      options_.log(
          true, absl::StrCat("a change waits for the broker in memory only: ", status.message()));
    }
  }
  Enqueue(std::move(change));
  return true;
}

void Backlog::Enqueue(Change change) {
  const MutexLock lock(mutex_);
  bytes_ += BytesTaken(change);
  totals_.waiting_tokens += change.tokens();
  waiting_.push_back(std::move(change));
}

void Backlog::SendSome() {
  for (std::shared_ptr<const Broker> broker; !stopping_ && (broker = connector_.broker());) {
    std::list<Change> taken;
    {
      const MutexLock lock(mutex_);
      if (waiting_.empty()) return;
      taken.splice(taken.end(), waiting_, waiting_.begin());
    }
    Change& change = taken.front();
    const absl::Status status =
        Catching([&] { return change.Send(*broker, [&] { return !stopping_; }); });
    if (!status.ok() && !stopping_) {
      options_.log(true,
                   absl::StrCat("the broker was not given a load or a drop: ", status.message()));
    }
    const bool settled = status.ok() || absl::IsDataLoss(status);
    if (settled && !change.path().empty()) unlink(change.path().c_str());
    const MutexLock lock(mutex_);
    // Their order makes no difference, so one that keeps failing need not hold up the others.
    if (!settled) return waiting_.splice(waiting_.end(), taken);
    bytes_ -= BytesTaken(change);
    totals_.waiting_tokens -= change.tokens();
    (status.ok() ? totals_.sent_tokens : totals_.unsent_tokens) += change.tokens();
  }
}

}  // namespace draftd::fleet
