#include "server/fleet/fleet.h"

#include "base/random_id.h"
#include "server/fleet/backlog.h"
#include "server/fleet/outbox.h"
#include "server/fleet/receiver.h"

namespace draftd::fleet {
namespace {

class BrokerFleet final : public Fleet, public Replicator {
 public:
  BrokerFleet(Options options, CorpusStore& store, Receiver::OnDropped on_dropped)
      : options_(std::move(options)),
        store_(store),
        receiver_(options_, connector_, store, totals_, std::move(on_dropped)) {
    store_.SetReplicator(this);
  }
  ~BrokerFleet() override { store_.SetReplicator(nullptr); }

  absl::Status OpenBacklog() {
    DRAFTD_ASSIGN_OR_RETURN(backlog_, Backlog::Open(options_, connector_, totals_));
    return absl::OkStatus();
  }

  void OnUse(const CorpusKey& key) override { receiver_.NoteUse(key); }
  void OnPublish(const CorpusKey& key, const Stamp& stamp, const CorpusText& text,
                 size_t lines) override {
    outbox_.Add(key, stamp, text, lines);
  }

  absl::StatusOr<std::pair<CorpusInfo, Outcome>> Commit(CorpusLoad& load,
                                                        bool may_expire) override {
    std::shared_ptr<const Broker> broker = connector_.broker();
    Stamp stamp = {.writer = RandomId(), .time = WallTime()};
    if (broker) {
      // It comes after the last drop, even if that was made by a clock that is ahead.
      const absl::StatusOr<int64_t> dropped = LastDropTime(*broker, load.key().full_name());
      stamp.time = std::max(stamp.time, dropped.value_or(0) + 1);
      if (!dropped.ok()) broker = nullptr;
    }
    load.set_stamp(stamp);
    DRAFTD_ASSIGN_OR_RETURN(CorpusInfo info, store_.Commit(load, may_expire));
    receiver_.NoteUse(load.key());
    return std::pair(std::move(info),
                     Send(broker, Change::Load(load.key(), stamp, load.text(), may_expire)));
  }

  absl::StatusOr<Outcome> Drop(const CorpusName& name) override {
    DRAFTD_RETURN_IF_ERROR(CheckCorpusKey({.name = name.second}));
    std::shared_ptr<const Broker> broker = connector_.broker();
    int64_t time = WallTime();
    bool may_be_elsewhere = true;
    if (broker) {
      const absl::StatusOr<Stored> last = broker->Last(Stream::kText, TopicOf(name));
      if (!last.ok()) broker = nullptr;
      may_be_elsewhere = !last.ok() || last->sequence != 0;
      const absl::StatusOr<Message> message = Parse(last.value_or(Stored()).bytes, name);
      if (message.ok()) time = std::max(time, message->time() + 1);
    }
    const absl::Status here = receiver_.Drop(name, time);
    outbox_.Forget(name, time);
    // Even so it is sent: another daemon may hold text that has aged out of the stream.
    const Outcome outcome = Send(broker, Change::Drop(name, time));
    if (!here.ok() && !may_be_elsewhere) return here;
    return outcome;
  }

  Health health() const override {
    std::string problem = connector_.problem();
    const bool connected = problem.empty();
    return {connected, std::move(problem), std::chrono::duration<double>(receiver_.lag()).count(),
            receiver_.corpora()};
  }
  const Totals& totals() const override { return totals_; }

 private:
  Outcome Send(const std::shared_ptr<const Broker>& broker, Change change) {
    // A caller waits this long at most, and the rest is sent behind its back.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    if (broker &&
        change.Send(*broker, [&] { return std::chrono::steady_clock::now() < deadline; }).ok()) {
      totals_.sent_tokens += change.tokens();
      return Outcome::kStored;
    }
    if (backlog_->Add(std::move(change))) return Outcome::kQueued;
    options_.log(true, "a load or a drop will not reach the broker: too much is waiting for it");
    return Outcome::kRefused;
  }

  const Options options_;
  CorpusStore& store_;
  Totals totals_;
  Connector connector_{options_};
  Outbox outbox_{options_, connector_, totals_};
  std::unique_ptr<Backlog> backlog_;
  Receiver receiver_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Start(
    Options options, CorpusStore& store, std::function<void(const CorpusName&)> on_dropped) {
  auto fleet = std::make_unique<BrokerFleet>(std::move(options), store, std::move(on_dropped));
  DRAFTD_RETURN_IF_ERROR(fleet->OpenBacklog());
  return fleet;
}

}  // namespace draftd::fleet
