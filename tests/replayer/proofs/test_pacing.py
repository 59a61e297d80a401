"""How many forks are in flight, and when none starts."""

from runreel.replayer.proofs.pacing import Pace


def width_after(forks, seconds):
    pace = Pace(None, cores=2)
    for remaining in range(forks, 0, -1):
        pace.finished(seconds, remaining)
    return pace.width


def test_more_workers_start_only_if_forks_wait_long_enough_to_repay_it():
    assert (width_after(200, 0.02), width_after(200, 1), width_after(2000, 10)) == (2, 13, 32)


def test_forks_that_are_slow_while_workers_start_do_not_start_more():
    pace = Pace(None, cores=2)
    for done, seconds in enumerate([1] * 10 + [3] * 20):
        pace.finished(seconds, 200 - done)
    assert pace.width == width_after(200, 1)


def test_forks_that_are_refused_together_halve_the_width_once_and_it_returns_slowly():
    pace = Pace(16, cores=2)
    assert pace.width == 2
    pace.finished(1, 100)
    for _ in range(16):
        pace.refused(began=0, now=1)
    assert pace.width == 8
    pace.refused(began=2, now=3)
    for _ in range(5):
        pace.finished(1, 100)
    assert pace.width == 5


def test_a_pause_is_as_long_as_the_provider_asks_and_doubles_up_to_two_minutes():
    pace, ends = Pace(4, cores=2), []
    for attempts, retry_after in ((1, None), (3, 0.1), (1, 30), (1, None), (1, 9999)):
        pace.pause(100, attempts, retry_after)
        ends.append(pace.paused_until)
    assert ends == [100.5, 102, 130, 130, 220]
