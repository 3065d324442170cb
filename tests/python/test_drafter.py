import random
import threading

import numpy as np
import pytest
from conftest import LOOP, eventually, started

from draftd import Connection, DraftdError, Drafter, Options, Recovery, Source

EXACT = Options(policy="ngram", max_draft=3, vocab_size=100)
pytestmark = pytest.mark.usefixtures("transport")


def connected(daemon, options=EXACT, deadline=60, **recovery):
    drafter = Drafter(daemon.address, options, deadline=deadline, recovery=Recovery(**recovery))
    assert drafter.wait_ready(60)
    return drafter


def drafts(drafter, ids, **options):
    result = drafter.submit(ids, **options).result()
    return [result[row].tolist() for row in range(len(ids))]


def longest_leftmost(text):
    packed = bytes(text)
    for n in range(min(len(text) - 1, 64), 0, -1):
        if (at := packed.find(packed[-n:], 0, -1)) >= 0:
            return text[at + n : at + n + 3]
    return []


def test_a_batch_goes_in_and_out_as_arrays(daemon):
    with connected(daemon, Options(max_draft=3)) as drafter:
        drafter.open(7, LOOP[:6])
        drafter.open(-1, [1, 2], EXACT, hint=[1, 2, 3, 4])
        drafter.open(8, [5])
        result = drafter.step(
            np.array([7, 99, -1, 8]), np.array([2, 1, 0, 0]), np.array([11, 12, 1])
        )
        assert result.padded(result.tokens, 3, -1).tolist() == [
            [13, 14, 15],
            [-1] * 3,
            [3, 4, -1],
            [-1] * 3,
        ]
        assert result.parents.tolist() == [-1, 0, 1, -1, 0]
        assert result.sources.tolist() == [Source.PROMPT, Source.NONE, Source.HINT, Source.NONE]
        assert 0 < result.probabilities[2] <= result.probabilities[0] < 1
        drafter.step([7], [3], [13, 14, 9], max_draft=0)
        assert (drafter.stats.drafted_tokens, drafter.stats.accepted_tokens) == (5, 2)
        assert daemon.requests() == 3
    assert daemon.requests() == 0


def test_each_option_of_a_step_reaches_the_daemon(daemon):
    drafter = connected(daemon)
    for id in 1, 2:
        drafter.open(id, LOOP, Options(max_draft=3))
    assert drafts(drafter, [1, 2], max_draft=[1, 2]) == [[13], [13, 14]]
    assert drafts(drafter, [1, 2], tokens_left=2) == [[13], [13]]
    assert drafts(drafter, [1, 2], draft_cost=[1, 0]) == [[], [13, 14, 15]]
    assert drafts(drafter, [1, 2], token_budget=2) == [[13], [13]]
    assert drafts(drafter, [1, 2], threshold=6) == [[13, 14, 15], [13]]
    assert drafts(drafter, [1, 2], provisional=[[13], []]) == [[14, 15], [13, 14, 15]]
    result = drafter.submit([1, 2], masks=[None, np.int32([[1 << 13], [0]])]).result()
    assert (result.counts.tolist(), result.dead_ends.tolist()) == ([3, 1], [1])


def test_wrong_arguments_raise_and_change_nothing(daemon):
    drafter = connected(daemon)
    drafter.open(1, LOOP)
    for ids, counts, tokens in ([1], [2], [5]), ([1, 1], [0, 1], [5]), ([1, 2], [2, -1], [5]):
        with pytest.raises(ValueError, match=r"counts|twice"):
            drafter.append(ids, counts, tokens)
    with pytest.raises(TypeError, match="float"):
        drafter.open(1, [1.5])
    assert drafts(drafter, [1]) == [[13, 14, 15]]


def test_a_restart_gives_empty_drafts_and_then_requests_return_a_few_at_a_time(daemon):
    drafter, other = connected(daemon, reopens_per_step=2, jitter=0), connected(daemon)
    ids = [1, 2, 3, 4, 5]
    for id in ids:
        drafter.open(id, LOOP)
    other.open(1, [1, 2, 1])
    assert (drafts(drafter, ids)[0], drafts(other, [1])[0]) == ([13, 14, 15], [2, 1])
    daemon.start()
    assert drafter.step(ids, [2] * 5, [13, 14] * 5).counts.tolist() == [0] * 5
    assert drafter.wait_ready(60)
    assert [drafts(drafter, ids).count([15, 16, 11]) for _ in range(3)] == [2, 4, 5]
    assert (drafter.stats.reopens, drafter.stats.row_errors) == (5, 0)


def test_a_stopped_daemon_costs_one_deadline_in_a_thousand_steps_and_loses_no_tokens(daemon):
    drafter = connected(daemon, deadline=0.1, patience=60)
    drafter.open(1, LOOP)
    eventually(lambda: drafts(drafter, [1])[0])
    timeouts = drafter.stats.timeouts
    daemon.stop()
    drafter.open(2, np.full(200_000, 7))  # More than a socket holds.
    for step in range(1200):
        assert not drafter.step([1, 2], [1, 0], [11 + (step + 2) % 6]).counts.any()
    assert drafter.stats.timeouts == timeouts + 1
    daemon.resume()
    assert eventually(lambda: drafts(drafter, [1])[0]) == [13, 14, 15]
    assert drafter.stats.reopens == 0
    daemon.stop()
    drafter.shutdown()


def test_a_daemon_that_is_always_late_is_not_waited_for_until_it_is_on_time_again(daemon):
    drafter = connected(daemon, deadline=0.05)
    drafter.open(1, LOOP)
    for _ in range(8):
        daemon.stop()
        assert drafts(drafter, [1]) == [[]]
        threading.Timer(0.06, daemon.resume).start()
        assert drafter.wait_ready(60)
    assert (drafter.stats.timeouts, drafter.stats.skipped) == (3, 5)
    assert eventually(lambda: drafts(drafter, [1])[0]) == [13, 14, 15]


def test_with_no_daemon_nothing_raises(daemon):
    daemon.kill()
    drafter = Drafter(daemon.address, EXACT, recovery=Recovery(reconnect=0))
    for id in range(3000):
        drafter.open(id, LOOP)
        assert drafts(drafter, [id]) == [[]]
        drafter.close(id)
    daemon.start()
    drafter.open(1, LOOP)
    assert eventually(lambda: drafts(drafter, [1])[0]) == [13, 14, 15]


def test_an_expired_lease_and_bad_requests_cost_only_their_own_drafts(caplog):
    with started("--lease-seconds", "1") as daemon:
        drafter = connected(daemon, jitter=0)
        for id, tokens in enumerate([LOOP, [5, 100, 5], [5, 2**32 + 5, 5]]):
            drafter.open(id, tokens)
        assert drafts(drafter, [0, 1, 2]) == [[13, 14, 15], [], []]
        eventually(lambda: daemon.requests() == 0)
        assert [drafts(drafter, [0, 1, 2])[0] for _ in range(2)] == [[], [13, 14, 15]]
        assert (drafter.stats.reopens, drafter.stats.faults) == (1, 0)


def test_a_prompt_past_the_message_limit_does_not_keep_the_others_out():
    with started("--max-message-bytes", "64KiB") as daemon:
        drafter = connected(daemon, jitter=0, reconnect=0)
        drafter.open(1, LOOP)
        assert drafts(drafter, [1])[0]
        drafter.open(2, np.full(100_000, 7))
        assert drafts(drafter, [1, 2]) == [[13, 14, 15], []]
        assert drafter.error(2).code == "RESOURCE_EXHAUSTED"


def test_under_random_changes_and_faults_each_draft_is_right_or_empty(daemon):
    drafter = connected(daemon, deadline=0.01, jitter=0.005, reconnect=0.002)
    rng, texts = random.Random(1), {}

    def all_drafted():
        pairs = list(
            zip(drafts(drafter, list(texts)), map(longest_leftmost, texts.values()), strict=True)
        )
        assert all(got in ([], expected) for got, expected in pairs)
        return all(got == expected for got, expected in pairs)

    for step in range(1, 2001):
        id = rng.randrange(20)
        kind = rng.randrange(20) if id in texts else 0
        if kind == 0:
            texts[id] = rng.choices(range(4), k=10)
            drafter.open(id, texts[id])
        elif kind == 1:
            drafter.close(id)
            del texts[id]
        elif kind < 5:
            del texts[id][rng.randint(0, len(texts[id])) :]
            drafter.truncate(id, len(texts[id]))
        else:
            ids = [id] if kind < 12 else list(texts)
            added = [rng.choices(range(4), k=rng.choice([0, 1, 3, 3, 3, 100])) for _ in ids]
            for id, tokens in zip(ids, added, strict=True):
                texts[id] += tokens
            drafter.append(ids, list(map(len, added)), [token for row in added for token in row])
        if step % 100 == 20:
            daemon.stop()
        elif step % 500 == 40:
            daemon.start()
        elif step % 100 == 40:
            daemon.resume()
        if not all_drafted() and step % 100 == 0:
            eventually(all_drafted)
    assert daemon.requests() == len(texts)


def test_corpora_are_loaded_fed_listed_and_dropped(daemon):
    connection = Connection(daemon.address)
    documents = [[91, 92, 93], *np.arange(100, 200_100).reshape(-1, 100)]
    assert connection.load_corpus("c", documents, tokenizer_id="t").tokens > 200_000
    drafter = connected(daemon, Options(max_draft=1, corpus="c", tokenizer_id="t", publish="close"))
    drafter.open(1, [91, 92])
    assert drafts(drafter, [1], wait_for_index=True) == [[93]]
    drafter.append([1], [3], [81, 82, 83])
    drafter.close(1)
    drafter.submit(wait_for_index=True).result()
    drafter.open(1, [81, 82])
    assert drafts(drafter, [1]) == [[83]]
    with pytest.raises(DraftdError, match="FAILED_PRECONDITION"):
        connection.load_corpus("c", [[1]], tokenizer_id="other")
    with pytest.raises(TypeError):
        connection.load_corpus("d", [[1], ["x"]])
    assert [corpus.name for corpus in connection.corpora()] == ["c"]
    connection.drop_corpus("c")
    assert connection.corpora() == []
    assert connection.info()["defaults"]["policy"] == "POLICY_BLEND"
