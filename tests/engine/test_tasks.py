"""The task runner, on threads. A task stands for a dying worker by raising BrokenExecutor."""

import threading
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import partial

import pytest

from tfrecipes import Error
from tfrecipes.engine.execution.tasks import Task, TaskRunner


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as threads:
        yield threads


def constant(value, isolated):
    return value


def failing(message, isolated):
    raise Error(message)


def after(event, call, isolated):
    assert event.wait(60)
    return call(isolated)


def test_map_keeps_the_order_when_a_later_task_finishes_first(pool):
    third_ran = threading.Event()
    calls = [partial(after, third_ran, partial(constant, "a")), partial(constant, "b")]
    results = TaskRunner(pool, 2).map([*calls, lambda isolated: third_ran.set()])
    assert list(results) == ["a", "b", None]


def test_map_takes_only_a_few_tasks_ahead_of_its_reader(pool):
    calls = (partial(constant, n) for n in range(1000))
    assert next(TaskRunner(pool, 2).map(calls)) == 0
    assert len(list(calls)) >= 990


def test_map_yields_the_results_before_an_error(pool):
    results = TaskRunner(pool, 2).map([partial(constant, "a"), partial(failing, "second")])
    assert next(results) == "a"
    with pytest.raises(Error, match="second"):
        next(results)


def test_a_task_whose_worker_dies_is_retried_in_isolation(pool):
    def crashes_unless_isolated(isolated):
        if not isolated:
            raise BrokenExecutor("SIGSEGV")
        return "done"

    retries = []
    assert list(TaskRunner(pool, 2, retries.append).map([crashes_unless_isolated])) == ["done"]
    assert [str(error) for error in retries] == ["SIGSEGV"]


def test_a_task_that_always_loses_its_worker_stops_after_four_attempts(pool):
    attempts = []

    def crashes(isolated):
        attempts.append(isolated)
        raise BrokenExecutor

    with pytest.raises(Error, match="lost its worker 4 times"):
        TaskRunner(pool, 2).run([Task(crashes, print)])
    assert attempts == [False, True, True, True]


def test_the_error_of_the_earliest_task_is_raised_and_running_work_is_kept(pool):
    third_done, results = threading.Event(), []

    def keep(value):
        results.append(value)
        third_done.set()

    tasks = [
        Task(partial(after, third_done, partial(failing, "first")), keep),
        Task(partial(failing, "second"), keep),
        Task(partial(constant, "third"), keep),
    ]
    with pytest.raises(Error, match="first"):
        TaskRunner(pool, 2).run(tasks)
    assert results == ["third"]


def test_no_task_starts_after_an_error(pool):
    tasks = (Task(partial(failing, "bad"), print) for _ in range(10))
    with pytest.raises(Error, match="bad"):
        TaskRunner(pool, 2).run(tasks)
    assert len(list(tasks)) == 6  # twice as many as workers had started


def test_an_error_in_making_tasks_lets_the_earlier_ones_finish(pool):
    results = []

    def tasks():
        yield Task(partial(constant, "a"), results.append)
        raise Error("cannot list")

    with pytest.raises(Error, match="cannot list"):
        TaskRunner(pool, 2).run(tasks())
    assert results == ["a"]


def test_background_work_is_waited_for(pool):
    runner, results = TaskRunner(pool, 2), []

    def commit(value):
        runner.watch(pool.submit(str.upper, value), results.append)

    runner.run([Task(partial(constant, "a"), commit)])
    assert results == ["A"]


def test_an_error_in_background_work_is_raised(pool):
    runner, failed = TaskRunner(pool, 2), Future()
    failed.set_exception(Error("disk full"))
    with pytest.raises(Error, match="disk full"):
        runner.run([Task(partial(constant, failed), partial(runner.watch, on_result=print))])
