"""The measure of the interpreter lock tells Python's work from that of a library without it."""

import hashlib
import time

import pytest

from benchmarks.speed.lock_time import lock_time

DATA = bytes(1 << 22)


@pytest.mark.parametrize(
    ("step", "share"), [(lambda: sum(range(10_000)), 1), (lambda: hashlib.sha256(DATA), 0)]
)
def test_share_of_processor_time_under_the_lock(step, share):
    def job():
        end_s = time.process_time() + 0.2
        while time.process_time() < end_s:
            step()

    measured = lock_time(job)
    assert measured.held_s / measured.processor_s == pytest.approx(share, abs=0.2)
