#include "server/fleet/fleet.h"

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/catching.h"
#include "base/random_id.h"
#include "server/core/checks.h"
#include "server/fleet/backlog.h"
#include "server/fleet/outbox.h"
#include "server/fleet/receiver.h"

namespace draftd::fleet {
namespace {

// The time of the corpus's newest message on the broker. Nothing if it has none.
absl::StatusOr<std::optional<int64_t>> NewestOnBroker(const Broker& broker,
                                                      const CorpusName& name) {
  std::optional<int64_t> newest;
  for (const Stream stream : kStreamsOfText) {
    DRAFTD_ASSIGN_OR_RETURN(const Stored last, broker.Last(stream, TopicOf(name)));
    if (last.sequence == 0) continue;
    newest = std::max(newest.value_or(0), Parse(last.bytes, name).value_or(Message()).time());
  }
  return newest;
}

int64_t NewestLoadIn(const CorpusStore& store, const CorpusName& name) {
  int64_t newest = 0;
  if (const absl::StatusOr<CorpusCopy> corpus = store.Copy(name); corpus.ok()) {
    for (const LoadedLines& load : corpus->text.loads()) newest = std::max(newest, load.stamp.time);
  }
  return IsPlausibleTime(newest + 1) ? newest : 0;
}

class BrokerFleet final : public Fleet, public Replicator, public DropKeeper {
 public:
  BrokerFleet(Options options, CorpusStore& store, SavedCorpora saved,
              std::vector<SavedChange> changes)
      : options_(std::move(options)),
        store_(store),
        saved_(std::move(saved)),
        backlog_(options_, connector_, totals_, store.max_lines(), std::move(changes)),
        receiver_(options_, connector_, store, totals_, *this) {
    store_.SetReplicator(this);
  }
  ~BrokerFleet() override { store_.SetReplicator(nullptr); }

  void OnUse(const CorpusKey& key) override { receiver_.NoteUse(key); }
  void OnPublish(const CorpusKey& key, const Stamp& stamp, const CorpusText& text,
                 size_t lines) override {
    outbox_.Add(key, stamp, text, lines);
  }

  absl::StatusOr<std::pair<CorpusInfo, Outcome>> Commit(CorpusLoad& load,
                                                        bool may_expire) override {
    const std::string topic = TopicOf(load.key().full_name());
    std::shared_ptr<const Broker> broker = connector_.broker();
    // It comes after the last drop, even if that was made by a clock that is ahead.
    Stamp stamp = {.writer = RandomId(),
                   .time = std::max(WallTime(), backlog_.Latest(topic).drop + 1)};
    if (broker) {
      const absl::StatusOr<LastDrop> drop = LastDropOf(*broker, topic);
      if (drop.ok()) stamp.time = std::max(stamp.time, drop->time + 1);
      if (!drop.ok()) broker = nullptr;
    }
    Change change = Change::Load(load.key(), stamp, load.text(), may_expire);
    const absl::Status fits =
        broker ? change.CheckFits(*broker, store_.max_lines(), [] { return true; })
               : change.CheckFits({.used = 0, .total = options_.stream_bytes});
    if (absl::IsResourceExhausted(fits)) return fits;
    load.set_stamp(stamp);
    CorpusInfo info;
    const auto commit = [&] {
      DRAFTD_ASSIGN_OR_RETURN(info, store_.Commit(load, may_expire));
      receiver_.NoteUse(load.key());
      return absl::OkStatus();
    };
    DRAFTD_ASSIGN_OR_RETURN(
        const Outcome outcome,
        backlog_.Submit(std::move(change), commit, fits.ok() ? broker.get() : nullptr));
    return std::pair(std::move(info), outcome);
  }

  absl::StatusOr<Outcome> Drop(const CorpusName& name) override {
    DRAFTD_RETURN_IF_ERROR(CheckCorpusKey({.name = name.second}));
    const std::string topic = TopicOf(name);
    const std::shared_ptr<const Broker> broker = connector_.broker();
    const auto there = broker ? NewestOnBroker(*broker, name) : absl::UnavailableError("");
    // It comes after all the text that is known, even if that was made by a clock that is ahead.
    const int64_t time = 1 + std::max({WallTime(), there.value_or(0).value_or(0),
                                       NewestLoadIn(store_, name), backlog_.Latest(topic).any});
    absl::Status here;
    absl::StatusOr<uint64_t> queued;
    absl::StatusOr<bool> set_aside;
    const auto drop = [&] {
      here = receiver_.Drop(name, time);
      outbox_.Forget(name, time);
      queued = backlog_.ForgetLoads(topic, time);
      set_aside = saved_.save_drop(name, INT64_MAX);
      return absl::OkStatus();
    };
    // It is always sent: another daemon may hold text that the broker does not.
    absl::StatusOr<Outcome> outcome =
        backlog_.Submit(Change::Drop(name, time), drop, there.ok() ? broker.get() : nullptr);
    if (!outcome.ok()) return outcome;
    if (!queued.ok()) return NotYetOnDisk(queued.status());
    if (!set_aside.ok()) return NotYetOnDisk(set_aside.status());
    if (!here.ok() && *queued == 0 && !*set_aside && there.ok() && !*there) return here;
    return outcome;
  }

  int64_t WaitingDrop(const std::string& topic) const override {
    return backlog_.Latest(topic).drop;
  }

  void FinishDrop(const CorpusName& name, int64_t time, uint64_t removed_tokens) override {
    const uint64_t unsent =
        outbox_.Forget(name, time) + backlog_.ForgetLoads(TopicOf(name), time).value_or(0);
    // After an error the next periodic save tries again, and reports it.
    const bool set_aside = saved_.save_drop(name, time).value_or(false);
    if (removed_tokens == 0 && unsent == 0 && !set_aside) return;
    options_.log(
        false, absl::StrCat("corpus ", Quoted(name.second),
                            name.first.empty() ? "" : " of tenant " + Quoted(name.first),
                            " was dropped in the fleet at ", TimeText(time), ", which removed ",
                            removed_tokens, " tokens here",
                            unsent == 0 ? "" : absl::StrCat(", ", unsent, " that were to be sent"),
                            set_aside ? ", and files that had been set aside" : ""));
  }

  void RepeatDrop(const CorpusName& name, int64_t time) override {
    backlog_.RepeatDrop(name, time);
  }

  Health health() const override {
    std::string problem = connector_.problem();
    const bool connected = problem.empty();
    return {connected, std::move(problem), std::chrono::duration<double>(receiver_.lag()).count(),
            receiver_.corpora()};
  }
  const Totals& totals() const override { return totals_; }

 private:
  static std::string TimeText(int64_t time) {
    return absl::FormatTime(absl::FromUnixMicros(time), absl::UTCTimeZone());
  }

  // No caller need ever name such a corpus, and its name may be unreadable. So it has no follower.
  void CheckNextSetAside() {
    const std::shared_ptr<const Broker> broker = connector_.broker();
    if (!broker || saved_.set_aside.empty()) return;
    const std::string& hash = saved_.set_aside[next_set_aside_++ % saved_.set_aside.size()];
    const absl::StatusOr<LastDrop> drop = LastDropOf(*broker, hash.substr(0, kTopicBytes));
    if (drop.ok() && saved_.remove_set_aside(hash, drop->time).value_or(false)) {
      options_.log(false,
                   absl::StrCat("a corpus was dropped in the fleet at ", TimeText(drop->time),
                                ", which removed ", hash, ".corpus.aside-*"));
    }
  }

  const Options options_;
  CorpusStore& store_;
  const SavedCorpora saved_;
  size_t next_set_aside_ = 0;
  Totals totals_;
  Connector connector_{options_};
  Outbox outbox_{options_, connector_, totals_};
  Backlog backlog_;
  Receiver receiver_;
  const PeriodicThread set_aside_checker_{
      std::chrono::seconds(1), [this] { Catching([&] { CheckNextSetAside(); }).IgnoreError(); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Start(Options options, CorpusStore& store,
                                                    SavedCorpora saved) {
  std::vector<SavedChange> changes;
  if (!options.state_folder.empty()) {
    DRAFTD_RETURN_IF_ERROR(MakeBacklogFolder(options.state_folder));
    DRAFTD_ASSIGN_OR_RETURN(changes, ReadBacklog(options.state_folder, options.log));
  }
  return std::make_unique<BrokerFleet>(std::move(options), store, std::move(saved),
                                       std::move(changes));
}

absl::StatusOr<bool> RemoveQueuedLoads(const std::string& state_folder, const CorpusName& name) {
  DRAFTD_ASSIGN_OR_RETURN(const auto changes, ReadBacklog(state_folder, Options().log));
  bool any = false;
  for (const auto& [change, path] : changes) {
    if (change.header().drop() || TopicOf(change.header()) != TopicOf(name)) continue;
    DRAFTD_RETURN_IF_ERROR(RemoveChange(path));
    any = true;
  }
  return any;
}

}  // namespace draftd::fleet
