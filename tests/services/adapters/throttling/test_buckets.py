"""The arithmetic of a bucket that several workers share."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.services.adapters.throttling.buckets import TURN_S, Bucket, Request, Share, decode, take


def asking(worker, *since, held=None, spent=(), expires_at=100.0):
    return Share(worker, held or {}, spent, [Request(int(each), each, expires_at) for each in since])


def test_a_freed_permit_is_left_for_the_oldest_call_of_any_worker():
    bucket, granted = take(Bucket(), 1, asking("a", 1, 3), 10)
    assert granted == 1
    bucket, granted = take(bucket, 1, asking("b", 2), 10)
    assert granted == 0
    bucket, granted = take(bucket, 1, asking("a", 3), 11)
    assert granted == 0
    assert take(bucket, 1, asking("b", 2), 11)[1] == 1


def test_a_worker_that_lets_its_turn_pass_loses_it():
    bucket, _ = take(Bucket(held={"a": {1: 20.0}}), 1, asking("dead", 2), 10)
    bucket, granted = take(bucket, 1, asking("b", 3), 21)
    assert granted == 0
    assert take(bucket, 1, asking("b", 3), 21 + TURN_S + 0.1)[1] == 1


def test_a_dead_holders_permit_counts_until_it_expires():
    bucket, _ = take(Bucket(), 1, asking("dead", 1, expires_at=50.0), 10)
    assert [take(bucket, 1, asking("b", 2), now)[1] for now in (49.9, 50.1)] == [0, 1]


def test_a_write_that_is_repeated_takes_no_second_permit():
    once, _ = take(Bucket(), 2, asking("a", 1), 10)
    assert take(once, 2, asking("a", 1), 10) == (once, 1)


def test_a_damaged_row_is_an_empty_bucket():
    assert decode(b'{"held": 7') == decode(b'{"held": 7}') == decode(None) == Bucket()


@settings(max_examples=20)
@given(st.lists(st.floats(1, 1000), min_size=130, max_size=300), st.floats(0, 1000))
def test_a_large_rate_keeps_a_small_row_and_frees_no_permit_early(ends, now):
    bucket, _ = take(Bucket(), len(ends), asking("a", spent=ends), 0)
    assert len(bucket.spent) <= 128
    _, granted = take(decode(msgspec.json.encode(bucket)), len(ends), asking("b", *range(300), expires_at=2000.0), now)
    assert granted <= sum(end <= now for end in ends)
    assert take(bucket, len(ends), asking("b", *range(300), expires_at=2000.0), max(ends))[1] == len(ends)
