"""One cap for calls that are in flight together."""

from runreel.replayer.forks.shared_cap import Account, SharedCap


def test_calls_in_flight_count_with_their_estimates_until_they_are_settled():
    cap = SharedCap(10)
    assert [cap.reserve(4) for _ in range(3)] == [True, True, False]
    cap.settle(4, 1)
    assert [cap.reserve(4) for _ in range(2)] == [True, False]


def test_once_a_call_has_passed_its_estimate_room_is_kept_for_each_to_do_so():
    cap = SharedCap(100)
    assert cap.reserve(1)
    cap.settle(1, 10)
    assert sum(cap.reserve(1) for _ in range(99)) == 9


def test_an_account_keeps_the_estimate_of_a_call_that_never_ended():
    account = Account(cap := SharedCap(10))
    assert account.reserve(3) and account.reserve(4)
    account.settle(3, 1)
    account.close()
    assert (account.charged, account.is_exact, account.was_refused) == (5, False, False)
    assert not cap.reserve(6) and not account.reserve(6) and account.was_refused
