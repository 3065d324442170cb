"""Three daemons and their broker's servers, each of which is killed, frozen and restarted.

DRAFTD_SOAK_SECONDS and DRAFTD_SOAK_SEED set how long it runs, and which faults come.
"""

import itertools
import os
import random
import time
from collections import Counter

import pytest
from conftest import eventually
from fleets import Fleet, broker_status, broker_version, document, held, publish, use

from draftd import DraftdError

CORPORA = ["a", "b", "c"]


def despite_a_late_drop(call):
    """An earlier drop can reach the daemon during the call, which then fails and says so."""
    try:
        return call()
    except DraftdError as error:
        if error.code not in ("ABORTED", "NOT_FOUND"):
            raise
    return despite_a_late_drop(call)


def load(daemon, name, documents):
    return despite_a_late_drop(lambda: daemon.calls.load_corpus(name, documents).broker)


def drop(daemon, name):
    def make_and_drop():
        publish(daemon, name, document(0))
        return daemon.calls.drop_corpus(name)

    return despite_a_late_drop(make_and_drop)


class Soak:
    def __init__(self, fleet, seed):
        self.fleet, self.random = fleet, random.Random(seed)
        self.numbers = itertools.count(1)
        self.down = {}  # What has been killed or frozen, and how to bring it back.
        # Since each corpus's last drop. Published text may be lost with a daemon that is killed.
        self.loaded = {name: set() for name in CORPORA}
        self.published = {name: set() for name in CORPORA}
        self.done = Counter()
        self.last_wrong = None

    def fault(self):
        victim = self.random.choice(self.fleet.brokers + self.fleet.daemons)
        if victim in self.down:
            self.down.pop(victim)()
        elif len(self.down) >= 2:
            self.down.pop(self.random.choice(list(self.down)))()
        elif self.random.random() < 0.5:
            victim.kill()
            self.down[victim] = victim.start
            self.done["kills"] += 1
        else:
            victim.stop()
            self.down[victim] = victim.resume
            self.done["freezes"] += 1

    def work(self):
        daemon = self.random.choice([one for one in self.fleet.daemons if one not in self.down])
        name, chance = self.random.choice(CORPORA), self.random.random()
        if chance < 0.02 and name != "a":
            self.done["drops " + drop(daemon, name)] += 1
            self.loaded[name], self.published[name] = set(), set()
        elif chance < 0.25:
            numbers = list(itertools.islice(self.numbers, self.random.choice([1, 1, 1, 150])))
            self.done["loads " + load(daemon, name, [document(n, 900) for n in numbers])] += 1
            self.loaded[name].update(numbers)
        else:
            self.published[name].add(number := next(self.numbers))
            publish(daemon, name, document(number))  # It fails if a step does.
            self.done["requests"] += 1

    def holds_what_it_should(self, daemon, name):
        use(daemon, name)
        counts = held(daemon, name) or Counter()
        assert set(counts.values()) <= {1}, "a document is stored twice"
        missing = self.loaded[name] - counts.keys()
        dropped = counts.keys() - self.loaded[name] - self.published[name]
        if missing or dropped:  # pytest shows it if the test fails.
            self.last_wrong = f"{daemon.address}, {name}: lacks {missing}, still has {dropped}"
        return not missing and not dropped


@pytest.mark.parametrize("servers", [1, 3])
def test_every_daemon_ends_with_every_load_once_and_no_dropped_text(tmp_path, servers):
    with Fleet(tmp_path) as fleet:
        if servers > 1 and broker_version() < (2, 10):
            pytest.skip("under these faults, the copies of a stream in NATS 2.9 can come to differ")
        fleet.start_brokers(servers)
        for _ in range(3):
            fleet.start_daemon("--snapshot-seconds=2")
        soak = Soak(fleet, int(os.environ.get("DRAFTD_SOAK_SEED", "1")))
        fleet.callback(lambda: print(soak.last_wrong))
        end = time.monotonic() + float(os.environ.get("DRAFTD_SOAK_SECONDS", "30"))
        while time.monotonic() < end:
            for _ in range(soak.random.randint(5, 25)):
                soak.work()
                time.sleep(0.02)
            soak.fault()
        away = next(one for one in fleet.daemons if one not in soak.down)
        load(away, "c", [document(0)])
        drop(away, "c")
        for bring_back in soak.down.values():
            bring_back()
        print(dict(soak.done))
        for daemon in fleet.daemons:
            for name in "a", "b":
                eventually(lambda one=daemon, name=name: soak.holds_what_it_should(one, name))
            eventually(lambda one=daemon: held(one, "c") is None)
            assert (
                broker_status(daemon)["unsent_tokens"] == broker_status(daemon)["bad_messages"] == 0
            )
