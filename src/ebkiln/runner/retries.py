"""Retries failed tests, and tells a flaky test from one that only lacked threads or a quiet machine."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence

from ebkiln.results.model import Attempt, Isolation, Outcome
from ebkiln.runner.allocation import RETRY_THREADS
from ebkiln.runner.context import RunContext
from ebkiln.runner.dispatcher import Grant
from ebkiln.runner.executor import run_shard
from ebkiln.runner.shards import MAX_CONSECUTIVE_FAILURES, Shard, SuiteRun
from ebkiln.runner.streaks import MAX_HUNG_RETRIES

_BUSY_PORT = re.compile(r"address already in use|EADDRINUSE", re.IGNORECASE)
_EXHAUSTED = re.compile(
    r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED"
    r"|Cannot allocate memory|Resource temporarily unavailable|can't start new thread",
    re.IGNORECASE,
)
_NEEDS_THREADS = f"fails with one thread, and passes with {RETRY_THREADS}"
_NEEDS_SMALL_PAGES = "fails with the huge pages that ebkiln asks for, and passes without them"
_LACKED_RESOURCES = "failed at first, when other workers held the memory or the port that it needs"
_NEEDS_MACHINE = "failed each time that it shared the node, and passed with the machine to itself"


def tests_to_retry(suite_run: SuiteRun, retries: int) -> list[str]:
    if suite_run.streak.given_up:
        return []
    return [test for test in suite_run.suite.attempts if _should_retry(suite_run, test, retries)]


async def retry_failures(context: RunContext, suite_run: SuiteRun, grant: Grant) -> None:
    """Runs the retries that the grant allows. A test's last one needs the machine to itself."""
    suite, streak = suite_run.suite, 0
    retries = context.folder.run.invocation.retries - (0 if grant.needs.machine else 1)
    for tests in _groups(suite_run, tests_to_retry(suite_run, retries)):
        # A kill for memory is always retried, because the other workers are likely to have caused it.
        if streak >= MAX_CONSECUTIVE_FAILURES and suite.recent(tests[0])[-1].outcome is not Outcome.OOM_KILLED:
            if grant.needs.machine:
                suite_run.note = f"retries stopped after {streak} tests in a row had failed every retry"
            continue
        await _retry_together(context, suite_run, grant, tests, retries)
        failed = suite.recent(tests[0])[-1].outcome.is_failure and tests[0] not in suite_run.passed_alone
        streak = streak + 1 if failed else 0


def _groups(suite_run: SuiteRun, failed: Sequence[str]) -> Iterator[list[str]]:
    """Yields each test that is retried alone, and then all that need earlier tests, or each would repeat those."""
    yield from ([test] for test in failed if not suite_run.scope_of(test))
    if with_scope := [test for test in failed if suite_run.scope_of(test)]:
        yield with_scope


def _should_retry(suite_run: SuiteRun, test: str, retries: int) -> bool:
    recent = suite_run.suite.recent(test)
    return bool(recent) and recent[-1].outcome.is_failure and len(recent) <= retries


async def _retry_together(
    context: RunContext, suite_run: SuiteRun, grant: Grant, tests: Sequence[str], retries: int
) -> None:
    suite = suite_run.suite
    while tests := [test for test in tests if _should_retry(suite_run, test, retries)]:
        last = suite.recent(tests[0])[-1]
        if last.outcome is Outcome.OOM_KILLED and last.shared_node and not grant.needs.machine:
            return  # beside others, it would get them killed too
        hung = last.outcome is Outcome.TIMED_OUT
        if hung and context.streak.hung_retries >= MAX_HUNG_RETRIES:
            suite_run.note = f"hangs were not retried, since {MAX_HUNG_RETRIES} retries in a row had hung again"
            tests = tests[1:]
            continue
        in_order = suite_run.with_scopes(tests)
        isolation = Isolation.ALONE if len(in_order) == 1 else Isolation.SHARED
        unrecorded = frozenset(in_order) - frozenset(tests)
        shard = Shard(isolation, deque(in_order), unrecorded, retry=True, more_threads=True)
        before = {test: len(suite.attempts[test]) for test in tests}
        error = await run_shard(context, suite_run, shard, grant)
        if error:
            attempt = Attempt(error.outcome, 0.0, error.detail, error.trace, isolation=isolation, cause=error.cause)
            for test in set(tests).intersection(shard.tests):
                context.record_attempt(suite.key, test, attempt)
        if shard.passes and not suite_run.scope_of(tests[0]) and suite_run.may_depend_on_earlier_tests(tests[0]):
            suite_run.passed_alone.add(tests[0])  # it has a scope now, and must pass there too
            return
        await _record_passes(
            context, suite_run, grant, {test: shard.passes[test] for test in tests if test in shard.passes}
        )
        if hung:
            again = suite.recent(tests[0])[-1].outcome is Outcome.TIMED_OUT
            context.streak.hung_retries = context.streak.hung_retries + 1 if again else 0
        tests = [test for test in tests if len(suite.attempts[test]) > before[test]]  # the others need the machine


async def _record_passes(context: RunContext, suite_run: SuiteRun, grant: Grant, passes: dict[str, Attempt]) -> None:
    """Records each pass, with a note if the runner's own choices explain the failures. Without one it is flaky."""
    notes = {test: _explained_by_other_workers(context, suite_run, test, grant) for test in passes}
    first_retry = [test for test in passes if not notes[test] and len(suite_run.suite.recent(test)) == 1]
    notes |= await _explained_by_settings(context, suite_run, first_retry, grant)
    for test, attempt in passes.items():
        context.record_attempt(suite_run.suite.key, test, attempt._replace(note=notes[test]))


async def _explained_by_settings(
    context: RunContext, suite_run: SuiteRun, tests: Sequence[str], grant: Grant
) -> dict[str, str]:
    """Repeats tests with their first attempt's settings, or all that fail by chance would seem to need a retry's."""

    async def failing(among: Sequence[str], huge_pages: bool) -> list[str]:
        in_order = suite_run.with_scopes(among)
        control = Shard(Isolation.ALONE, deque(in_order), frozenset(in_order), retry=True, huge_pages=huge_pages)
        if not among or await run_shard(context, suite_run, control, grant):
            return []
        return [test for test in among if test not in control.passes]

    had_fewer_threads = bool(context.allocation.threads.retry_env)
    had_huge_pages = "huge_pages" in context.folder.run.harness_changes and bool(suite_run.spec.preload)
    if not had_huge_pages:
        return dict.fromkeys(await failing(tests, False), _NEEDS_THREADS) if had_fewer_threads else {}
    with_pages = await failing(tests, True)
    without = await failing(with_pages, False)
    otherwise = _NEEDS_THREADS if had_fewer_threads else ""
    return {test: otherwise if test in without else _NEEDS_SMALL_PAGES for test in with_pages}


def _explained_by_other_workers(context: RunContext, suite_run: SuiteRun, test: str, grant: Grant) -> str:
    failures = suite_run.suite.recent(test)
    if not all(each.shared_node for each in failures):
        return ""
    own_ports = context.allocation.has_private_network(suite_run.spec, suite_run.needs)
    if all(_lacked_resources(each, own_ports) for each in failures):
        return _LACKED_RESOURCES
    # With one retry, it would be the last try, and every test that fails by chance would seem to need the machine.
    return _NEEDS_MACHINE if grant.needs.machine and context.folder.run.invocation.retries > 1 else ""


def _lacked_resources(failure: Attempt, own_ports: bool) -> bool:
    text = f"{failure.detail}\n{failure.trace}"  # a rank's error is only in the trace
    busy_port = not own_ports and _BUSY_PORT.search(text)
    return failure.outcome is Outcome.OOM_KILLED or bool(busy_port or _EXHAUSTED.search(text))
