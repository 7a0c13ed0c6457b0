"""What is left to run of one suite, and how it is divided among workers."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, takewhile

from ebkiln.results.model import Attempt, Isolation, Outcome, Suite, SuiteError
from ebkiln.runner import clock
from ebkiln.runner.profiles.base import SuiteSpec
from ebkiln.runner.resources import Needs
from ebkiln.runner.streaks import SuiteStreak

FATAL_OUTCOMES = (Outcome.CRASHED, Outcome.TIMED_OUT, Outcome.OOM_KILLED)
# Each retry pays for a whole import. Where everything fails, they would take days and change nothing.
MAX_CONSECUTIVE_FAILURES = 20
_LONG_SHARD_SECONDS = 1200.0
_MIN_SHARD_SECONDS = 1.0
_MIN_SHARD_SECONDS_UNCOLLECTED = 30.0  # before collection the time is only an estimate


@dataclass(eq=False)
class Shard:
    """The tests that one worker runs, in order. Another worker may take any of them but the first."""

    isolation: Isolation
    tests: deque[str] = field(default_factory=deque)
    unrecorded: frozenset[str] = frozenset()  # run only for the state that they leave for later tests
    retry: bool = False  # its worker is a fresh interpreter, and leaves it to retries.py to record a pass
    more_threads: bool = False
    huge_pages: bool = False  # its fresh interpreter asks for huge pages, as a forked worker does
    passes: dict[str, Attempt] = field(default_factory=dict)  # of a retry


class SuiteRun:
    """One suite's progress in this session."""

    def __init__(
        self, spec: SuiteSpec, suite: Suite, needs: Needs, share_of_node: float, known_seconds: float, guess: float
    ) -> None:
        self.spec = spec
        self.suite = suite
        self.needs = needs  # of each worker
        self.share_of_node = share_of_node  # of each worker
        self.known_seconds = known_seconds  # from an earlier run or from the project's own CI, or 0
        self.expected_seconds = known_seconds or guess
        self.from_scratch = not suite.attempts
        self.collected = self.first_pass_done = False
        # A test that fails when split from the tests before it is run again after them, but a resumed run must not
        # repeat those. So a resumed suite continues as it does after a crash, and is not split further.
        self.split_isolation = Isolation.SPLIT if self.from_scratch or spec.independent else Isolation.SHARED
        self.divisible = spec.divisible and self.split_isolation is Isolation.SPLIT
        self.shards: list[Shard] = []  # of the workers that run in parallel
        self.serial_tests: list[str] = []  # need the machine to themselves
        self.collection_error: SuiteError | None = None
        # pytest's own nonzero exit status, in a worker that ran only a part of the tree. It may not hold for the whole.
        self.unconfirmed_exit: Attempt | None = None
        self.streak = SuiteStreak()
        self.awaiting_last_try: set[str] = set()  # tests that failed beside others; a retry may have passed since
        self.parameters: dict[str, str] = {}  # the hash of each failed test's, so that a retry runs the same case
        self.passed_alone: set[str] = set()  # failed tests whose retry must be repeated after the tests before them
        self.note = ""
        self.seconds = 0.0  # of its workers that have ended
        self.peak_memory = 0
        self._startup_seconds = 0.0
        self.testing_seconds = 0.0  # of the tests that have ended
        self.last_result = 0.0  # on the clock
        self._assigned = 0

    def add_shard(self) -> Shard:
        """Returns an empty shard for one more worker of the first pass."""
        self.shards.append(Shard(Isolation.SHARED))
        return self.shards[-1]

    def pending_tests(self) -> list[str]:
        """Returns the tests that have no result, or were reopened since their last one."""
        return [test for test in self.suite.attempts if not self.suite.recent(test)]

    def scope_of(self, test: str) -> str:
        """Returns how the ids begin of the tests that must run before this failed one again, or "" if none must."""
        failures = [attempt for attempt in self.suite.attempts[test] if attempt.outcome.is_failure]
        scope = next((attempt.scope for attempt in failures if attempt.scope), "")
        # A fixture with parameters is torn down in the set-up of the test that needs its next value.
        in_set_up = not self.spec.independent and any(each.outcome is Outcome.ERROR for each in failures)
        return scope or (f"{self.spec.file}::" if in_set_up or test in self.passed_alone else "")

    def may_depend_on_earlier_tests(self, test: str) -> bool:
        """Whether they may have caused its failure. Plain pytest would then fail it every time."""
        if self.spec.independent or self.suite.recent(test)[-1].outcome is Outcome.OOM_KILLED:
            return False
        earlier = takewhile(lambda other: other.id != test, self.suite)
        return any(other.outcome not in FATAL_OUTCOMES for other in earlier)

    def with_scopes(self, tests: Iterable[str]) -> list[str]:
        """Returns the tests in order, each after the earlier tests of its scope. Those that are fatal are not added."""
        wanted, scopes, found = set(tests), set[str](), []
        for test in reversed(list(self.suite)):
            if test.id in wanted:
                scopes.add(self.scope_of(test.id))
                scopes.discard("")
            elif test.outcome in FATAL_OUTCOMES or not test.id.startswith(tuple(scopes)):
                continue
            found.append(test.id)
        return found[::-1]

    def give_up(self) -> None:
        """Leaves the tests that have not started without a result."""
        self.serial_tests, self.note, self.divisible = [], self.streak.note, False
        for shard in self.shards:
            shard.tests.clear()

    def assign(self, shard: Shard, serial: Iterable[str], startup_seconds: float) -> None:
        """Gives the pending tests, except the serial ones, to the first worker that has collected the suite."""
        pending, serial = self.pending_tests(), set(serial)
        tests = self.with_scopes(pending)
        shard.unrecorded = frozenset(tests) - frozenset(pending)
        if shard.unrecorded:
            self.divisible = False
        elif serial.intersection(pending) and not self.spec.divisible:  # the file stays whole
            self.serial_tests, tests = pending, []
        else:
            self.serial_tests = [test for test in pending if test in serial]
            tests = [test for test in pending if test not in serial]
        shard.tests.extend(tests)
        if len(pending) < len(self.suite.attempts):
            shard.isolation = self.split_isolation
        self.collected, self.collection_error, self._assigned = True, None, len(shard.tests)
        self._startup_seconds, self.last_result = startup_seconds, clock.now()

    def refill(self, shard: Shard) -> None:
        """Moves the second half of the largest shard to an empty one."""
        if shard not in self.shards or not self.divisible:
            return
        largest = max(self.shards, key=lambda other: len(other.tests))
        for _ in range(len(largest.tests) // 2):
            shard.tests.appendleft(largest.tests.pop())
            shard.isolation = Isolation.SPLIT

    def seconds_left(self) -> float:
        """Estimates one worker's time for the tests that have not started, from the speed so far."""
        if not self.collected:
            return self.expected_seconds
        waiting = sum(len(shard.tests) for shard in self.shards)
        started = max(self._assigned - waiting, 1)
        per_test = (self.testing_seconds + clock.now() - self.last_result) / started
        if self.known_seconds and self.from_scratch:
            per_test = max(per_test, (self.known_seconds - self._startup_seconds) / max(self._assigned, 1))
        return waiting * per_test

    def seconds_alone(self) -> float:
        """Estimates the time of the last tries that its failures so far will get."""
        latest = (self.suite.attempts[test][-1] for test in self.awaiting_last_try)
        failures = islice((attempt for attempt in latest if attempt.outcome.is_failure), MAX_CONSECUTIVE_FAILURES)
        return sum(self._startup_seconds + attempt.seconds for attempt in failures)

    def is_long(self) -> bool:
        """Whether it should be split before other suites start, so that its slowest test and retries overlap them."""
        return min(self.known_seconds, self.seconds_left()) > _LONG_SHARD_SECONDS * len(self.shards)

    def gain_from_another_worker(self) -> float:
        """Estimates the seconds saved. They are above zero only if the worker is clearly worth its start-up."""
        if not self.divisible:
            return 0.0
        if not self.collected and self.shards and self.spec.independent:  # the workers import in parallel
            return self.expected_seconds / (len(self.shards) + 1) - _MIN_SHARD_SECONDS_UNCOLLECTED
        sizes = [len(shard.tests) for shard in self.shards]
        if self.collected and max(sizes, default=0) > 1 and sum(sizes) > len(sizes):
            return self.seconds_left() / len(self.shards) - max(2 * self._startup_seconds, _MIN_SHARD_SECONDS)
        return 0.0
