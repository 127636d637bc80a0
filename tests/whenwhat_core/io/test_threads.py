import threading

import pytest

from whenwhat_core.io.threads import in_parallel


def test_jobs_run_at_once_and_each_keeps_its_order():
    together = threading.Barrier(3, timeout=20)

    def job(name):
        for number in range(100):
            together.wait()  # which breaks if a long job has to wait for an older one
            yield name, number

    items = [*in_parallel(map(job, "abc"), 3)]
    for name in "abc":
        assert [number for own, number in items if own == name] == [*range(100)]


def test_short_jobs_go_on_past_one_that_is_stuck():
    others_have_ended = threading.Event()

    def stuck():
        yield others_have_ended.wait(20)

    def last():
        others_have_ended.set()
        yield 50

    items = [*in_parallel([stuck(), *([n] for n in range(2, 50)), last()], 2)]
    assert sorted(items) == [True, *range(2, 51)]


def test_little_is_made_ahead_and_closing_ends_the_jobs():
    made, ended = [], threading.Semaphore(0)

    def endless():
        try:
            while True:
                yield made.append(1)
        finally:
            ended.release()

    items = in_parallel((endless() for _ in range(9)), 2)
    next(items)
    items.close()
    assert ended.acquire(timeout=20) and ended.acquire(timeout=20) and len(made) <= 3 * 16


def test_a_jobs_error_reaches_the_reader_after_its_items():
    items = in_parallel([(1 // n for n in (1, 0))], 2)
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
