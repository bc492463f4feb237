import random

import pytest

from tfrecipes import RetryPolicy


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("86400", 60), ("Thu, 01 Jan 1970 00:02:00 GMT", 20), ("soon", None), ("", None)],
)
def test_retry_after_is_seconds_or_a_date_and_has_a_cap(header, seconds):
    assert RetryPolicy.retry_after(header, now=100) == seconds


def test_pauses_double_up_to_a_cap():
    shortest = [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    for least, pause in zip(shortest, RetryPolicy(9).pauses(), strict=True):
        assert least <= pause <= 2 * least


def test_the_jitter_leaves_a_users_random_numbers_alone():
    before = random.getstate()
    list(RetryPolicy(3).pauses())
    assert random.getstate() == before
