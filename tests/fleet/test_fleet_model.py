"""Real daemons against a plain model of where loaded text must be, and where it must not.

The daemons join and leave a broker, which comes and goes, and they restart and run out of disk.
DRAFTD_MODEL_SEED and DRAFTD_MODEL_STEPS set which operations come, and how many.
"""

import itertools
import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field

from conftest import eventually
from fleets import Fleet, broker_status, document, held, publish, use

from draftd import DraftdError

BOUND = 60  # How many loaded documents a corpus holds.
FLAGS = f"--max-corpus-bytes={BOUND * 928 * 24}", "--broker-bytes=2MiB", "--snapshot-seconds=1"
# Loads stay within the bound of these, and published text overflows it.
CORPORA = ["a", "b"]
# Loads overflow the bound of this one, which is never dropped.
ROLLING = "rolling"
BURST = 100_000  # The number of a long document that only takes up room.


@dataclass
class Text:
    """A load or a published document."""

    corpus: str
    numbers: list
    # The daemons that must have it now, those that must not, and those that may yet get it.
    holders: set = field(default_factory=set)
    rid: set = field(default_factory=set)
    reach: set = field(default_factory=set)
    shared: bool = False  # Whether every daemon must have it in the end.
    loaded: bool = True
    # Those that have dropped it only while they had no broker, which may therefore still have it.
    dropped_alone: set = field(default_factory=set)

    def __post_init__(self):
        self.in_fleet = len(self.reach) > 1


class Model:
    def __init__(self, fleet, seed):
        self.fleet, self.daemons, self.random = fleet, fleet.daemons, random.Random(seed)
        self.broker, self.broker_is_up = fleet.brokers[0], True
        self.numbers = itertools.count(1)
        self.texts, self.rolling, self.done = [], [], Counter()
        self.full = set()  # The daemons whose disks are.
        self.was_full = set()  # Those whose disks have been, since they last started.
        # For each daemon, the corpora that others have dropped since everything last settled.
        self.drops_due = {daemon: set() for daemon in self.daemons}

    def outcome(self, kind, call):
        try:
            outcome = call()
        except DraftdError as error:
            outcome = error.code
        self.done[f"{kind} {outcome}"] += 1
        return outcome

    def add(self, daemon, corpus, count):
        numbers = list(itertools.islice(self.numbers, count))
        documents = [document(number, 900) for number in numbers]
        return numbers, self.outcome(
            "load", lambda: daemon.calls.load_corpus(corpus, documents).broker
        )

    def reach_of(self, daemon):
        return set(self.daemons) if daemon.broker else {daemon}

    def load(self, daemon):
        corpus, count = self.random.choice(CORPORA), self.random.choice([1, 1, 3, 10])
        loads = [text for text in self.texts if text.corpus == corpus and text.loaded]
        # A daemon that has yet to hear of a drop still counts what that has removed.
        if count + sum(len(text.numbers) for text in loads) > BOUND:
            return
        numbers, outcome = self.add(daemon, corpus, count)
        text = Text(corpus, numbers, reach=self.reach_of(daemon))
        if daemon in self.full:
            assert outcome == "DATA_LOSS"
        else:
            assert outcome in (("stored", "queued") if daemon.broker else ("none",))
            text.holders, text.shared = {daemon}, outcome != "none"
        self.texts.append(text)

    def load_too_much(self, daemon):
        numbers, outcome = self.add(daemon, "a", BOUND + 1)
        assert outcome == "RESOURCE_EXHAUSTED"
        self.texts.append(Text("a", numbers, rid=set(self.daemons), loaded=False))

    def roll(self, _):
        daemon = self.daemons[0]
        if daemon.broker and daemon not in self.full:
            numbers, outcome = self.add(daemon, ROLLING, 20)
            assert outcome in ("stored", "queued")
            self.rolling += numbers

    def publish(self, daemon):
        corpus, reach = self.random.choice(CORPORA), self.reach_of(daemon)
        text = Text(corpus, [next(self.numbers)], reach=reach, loaded=False)
        publish(daemon, text.corpus, document(text.numbers[0]))
        self.texts.append(text)

    def flood(self, daemon):
        for corpus in *CORPORA, ROLLING:
            publish(daemon, corpus, document(BURST, 50_000))

    def drop(self, daemon):
        corpus = self.random.choice(CORPORA)
        outcome = self.outcome("drop", lambda: daemon.calls.drop_corpus(corpus))
        assert outcome in ("NOT_FOUND", *(("stored", "queued") if daemon.broker else ("none",)))
        for text in (text for text in self.texts if text.corpus == corpus):
            assert outcome != "NOT_FOUND" or daemon not in text.holders
            if not daemon.broker and daemon not in text.rid:
                text.dropped_alone.add(daemon)
            text.rid.add(daemon)
            if daemon.broker:
                text.dropped_alone.discard(daemon)
                text.holders, text.reach, text.shared = set(), set(), False
            elif daemon in text.holders:
                # If it was still waiting in the daemon's backlog, nobody gets it.
                text.holders, text.shared = set(), False
        for other in self.daemons if daemon.broker else []:
            self.drops_due[other].add(corpus)

    def restart(self, daemon, joined=None):
        # After a drop a file goes even if its successor cannot be written.
        rewritten = self.drops_due[daemon] if daemon in self.was_full else ()
        daemon.broker = self.broker.url if joined or self.random.random() < 0.7 else None
        for text in self.texts:
            if text.corpus in rewritten:
                text.holders.discard(daemon)
            if daemon.broker and text.in_fleet and daemon in text.dropped_alone:
                text.rid.discard(daemon)
        self.random.choice([daemon.start, daemon.restart])()
        self.full.discard(daemon)
        self.was_full.discard(daemon)
        self.done["joins" if daemon.broker else "leaves"] += 1

    def toggle_disk(self, daemon):
        self.full ^= {daemon}
        self.was_full.add(daemon)
        daemon.limit_files(0) if daemon in self.full else daemon.limit_files()

    def toggle_broker(self, _):
        self.fleet.kill_broker() if self.broker_is_up else self.broker.start()
        self.broker_is_up = not self.broker_is_up

    def contents(self, daemon, corpus):
        counts = held(daemon, corpus) or Counter()
        counts = {key: count for key, count in counts.items() if key != "broken" and key < BURST}
        assert set(counts.values()) <= {1}, "a document is stored twice"
        return counts.keys()

    def check(self, daemon):
        """What holds at every moment."""
        has = {corpus: self.contents(daemon, corpus) for corpus in CORPORA}
        for text in self.texts:
            if daemon in text.holders:
                assert has[text.corpus] >= set(text.numbers), "loaded text is lost"
            if daemon in text.rid:
                assert not has[text.corpus] & set(text.numbers), "dropped text is back"
        assert (
            daemon.files_with(*(text.numbers[0] for text in self.texts if daemon in text.rid)) == []
        )
        if daemon is self.daemons[0]:
            assert self.contents(daemon, ROLLING) == set(self.rolling[-BOUND:])

    def has_settled(self, daemon):
        has = {corpus: self.contents(daemon, corpus) for corpus in CORPORA}
        gone = [text for text in self.texts if daemon not in text.reach]
        return (
            all(has[text.corpus] >= set(text.numbers) for text in self.texts if text.shared)
            and not any(has[text.corpus] & set(text.numbers) for text in gone)
            and not daemon.files_with(*(text.numbers[0] for text in gone))
            and len(self.contents(daemon, ROLLING)) == min(BOUND, len(self.rolling))
        )

    def settle(self):
        """With every fault mended, all daemons come to agree, and so does one that is new."""
        if not self.broker_is_up:
            self.toggle_broker(None)
        for daemon in self.daemons:
            if not daemon.broker or daemon in self.was_full:
                self.restart(daemon, joined=True)
        for daemon in self.daemons:
            eventually(lambda one=daemon: not list(one.folder.glob("backlog/*")))
        late = self.fleet.start_daemon(*FLAGS)
        self.daemons.remove(late)
        for text in self.texts:
            text.reach |= {late} if len(text.reach) > 1 else set()
        for daemon in *self.daemons, late:
            for corpus in *CORPORA, ROLLING:
                use(daemon, corpus)
            eventually(lambda one=daemon: self.has_settled(one))
            assert broker_status(daemon)["bad_messages"] == 0
        late.kill()
        shutil.rmtree(late.folder)
        for daemon in self.daemons:
            self.check(daemon)
            self.drops_due[daemon].clear()
        self.texts = [text for text in self.texts if text.reach]


def test_loaded_text_leaves_only_by_a_drop_or_for_a_later_load_at_the_bound(tmp_path):
    with Fleet(tmp_path) as fleet:
        fleet.start_brokers()
        for _ in range(3):
            fleet.start_daemon(*FLAGS)
        model = Model(fleet, int(os.environ.get("DRAFTD_MODEL_SEED", "1")))
        weights = {
            model.load: 12,
            model.load_too_much: 1,
            model.roll: 3,
            model.publish: 4,
            model.flood: 2,
            model.drop: 3,
            model.restart: 4,
            model.toggle_disk: 2,
            model.toggle_broker: 2,
        }
        for step in range(1, int(os.environ.get("DRAFTD_MODEL_STEPS", "400")) + 1):
            daemon = model.random.choice(fleet.daemons)
            (operation,) = model.random.choices(list(weights), list(weights.values()))
            print(step, operation.__name__, daemon.folder.name)
            operation(daemon)
            model.check(daemon)
            if step % 50 == 0:
                model.settle()
        print(dict(model.done))
        assert {"load stored", "load queued", "load DATA_LOSS", "drop queued"} <= model.done.keys()
