"""The verdict: whether a run passed, and the one rule that decided. docs/verdict.md lists the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ebkiln.causes import Blame, Cause
from ebkiln.judge.causes import ReportedCause, find_causes
from ebkiln.judge.failures import Failure, FailureGroup, group_by_error
from ebkiln.judge.patterns import diagnose_build
from ebkiln.judge.regression import compare_benchmark
from ebkiln.judge.skips import Skips, count_skips
from ebkiln.judge.unused_entries import UnusedEntry, UnusedKind, find_unused
from ebkiln.judge.waivers import all_in_baseline, count_waivers, find_failures
from ebkiln.results.model import Build, BuildStatus, Outcome, Run, SuitePhase
from ebkiln.results.policy import KnownFailure, Policy
from ebkiln.units import plural

_SLOWDOWN = Cause("slowdown", Blame.SOFTWARE)
_SLOWDOWN_ADVICE = "Measure again; if it stays, compare the builds and their libraries."


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    failures: Sequence[Failure]
    causes: Sequence[ReportedCause]
    unused: Sequence[UnusedEntry]  # the known failures that excuse nothing
    skips: Skips
    groups: Sequence[FailureGroup] = ()  # of the failures that count, the largest first

    @property
    def stale(self) -> list[KnownFailure]:
        """The known failures whose tests passed."""
        return [each.entry for each in self.unused if each.kind is UnusedKind.STALE]


Advise = Callable[[Run, ReportedCause], str]


def judge(run: Run, policy: Policy, advise: Advise | None = None) -> Verdict:
    """Decides whether a run passed, failed or is inconclusive, and why. `advise` rewords the causes' advice."""
    failures = find_failures(run, policy)
    counted = [failure for failure in failures if not failure.waiver]
    failed_builds = _failed_builds(run, failures)
    causes = find_causes(run, counted, failed_builds)
    benchmark = compare_benchmark(run, policy.baseline)
    if benchmark.slower:
        causes.append(ReportedCause(_SLOWDOWN, benchmark.slower, _SLOWDOWN_ADVICE))
    if advise:
        causes = [replace(cause, advice=advise(run, cause)) for cause in causes]

    failed = _failure_reason(policy.max_failed, counted, failed_builds) or benchmark.slower
    inconclusive = (
        _inconclusive_reason(run, policy.max_failed, counted, failed_builds, causes) or benchmark.incomparable
    )
    if failed:
        status, reason = Status.FAILED, failed
    elif inconclusive:
        status, reason = Status.INCONCLUSIVE, inconclusive
    elif not any(run.counts.values()) and not run.builds_only:
        status, reason = Status.FAILED, "No test was collected"
    else:
        status, reason = Status.PASSED, _pass_reason(run, policy.max_failed, counted)
        if len(failures) > len(counted):
            reason += f", apart from {count_waivers(failures)}"
        if benchmark.alike:
            reason += f"; {benchmark.alike}"

    if status is not Status.FAILED and run.tests_finished and all_in_baseline(failures, policy.baseline):
        reason += "; the same tests fail in the baseline, so the change is not at fault"
    skips = count_skips(run)
    if skips.summary:
        reason += f"; {skips.summary}"
    unused = find_unused(run, policy.known, failures)
    return Verdict(status, f"{reason}.", failures, causes, unused, skips, group_by_error(counted))


def _failed_builds(run: Run, failures: Sequence[Failure]) -> list[Build]:
    """Returns the failed builds, except one that failed only through the run's own tests: the policy judges those."""
    tests_explain_it = bool(failures) or not run.tests_finished
    return [
        build
        for build in run.builds.values()
        if build.status is BuildStatus.FAILED and not (tests_explain_it and _only_tests_failed(run, build))
    ]


def _only_tests_failed(run: Run, build: Build) -> bool:
    if build.step != "test" or run.target.recipe not in (None, build.recipe):
        return False
    # In an imported log, the step may have died of a full disk before any test did.
    diagnosis, evidence = diagnose_build(build)
    return not (run.invocation.imported and diagnosis.cause.machine and evidence == build.detail)


def _failure_reason(budget: int, failures: Sequence[Failure], failed_builds: Sequence[Build]) -> str:
    """Says what is wrong with the software, even if the run is incomplete. Returns "" if nothing is."""
    for build in failed_builds:
        diagnosis, evidence = diagnose_build(build)
        if not diagnosis.cause.machine:
            return f"{_describe_build(build)} ({evidence})" if evidence else _describe_build(build)
    of_software = [failure for failure in failures if not failure.machine]
    uncollected = [failure for failure in of_software if failure.stage is SuitePhase.COLLECTION]
    if uncollected:
        first = uncollected[0]
        return (
            f"{plural(len(uncollected), 'suite')} could not be collected, which no budget allows "
            f"({first.suite}: {first.detail})"
        )
    if len(of_software) > budget:
        return f"{_count_failures(failures)}, over the budget of {budget} (first: {of_software[0].name})"
    return ""


def _inconclusive_reason(
    run: Run, budget: int, failures: Sequence[Failure], failed_builds: Sequence[Build], causes: Sequence[ReportedCause]
) -> str:
    """Says why a run whose software is not at fault still cannot pass. Returns "" if it can."""
    advice = "; ".join(_as_clause(each.advice) for each in causes if each.cause.machine)
    if failed_builds:
        return f"{_describe_build(failed_builds[0])}, through no fault of the recipe: {advice}"
    why = f" ({run.stop.reason})" if run.stop else ""
    if run.damaged:
        return run.damaged
    if not run.tests_finished:
        tests = plural(run.counts[Outcome.NOT_RUN], "collected test")
        suites = plural(sum(not suite.ended for suite in run.suites), "suite")
        if run.invocation.imported:
            reason = f"The files do not show the whole run{why}: {tests} left no result and {suites} no end"
        else:
            reason = f"The run is not finished{why}: {tests} did not run and {suites} did not end"
        return reason + _why_not_run(run)
    if len(failures) > budget or any(failure.stage is SuitePhase.COLLECTION for failure in failures):
        return f"{_count_failures(failures)}, and only the machine's faults keep the run from passing: {advice}"
    unbuilt = [name for name, build in run.builds.items() if not build.status.ended]
    if unbuilt:
        return f"The run is not finished{why}: {plural(len(unbuilt), 'build')} did not end (first: {unbuilt[0]})"
    if run.stop and run.invocation.imported:  # whole suites may be missing from a file that is cut off
        return f"The run is not finished{why}"
    if run.invocation.imported and not run.session_ended:  # an import has no plan that would show what is missing
        return "The journal ends before the import did"
    if not run.by_key and not run.builds and (run.stop or not run.session_ended):
        return f"The run is not finished{why}: no suite was selected yet"
    return ""


def _as_clause(advice: str) -> str:
    """Lowers the first letter, unless it begins a name such as TIME."""
    return (advice if advice[:2].isupper() and advice[:2].isalpha() else advice[:1].lower() + advice[1:]).rstrip(".")


def _why_not_run(run: Run) -> str:
    """Quotes the first reason that a log gave for a test without a result."""
    for suite in run.suites:
        for test, attempts in suite.attempts.items():
            if attempts and attempts[-1].outcome is Outcome.NOT_RUN and attempts[-1].detail:
                return f" ({test}: {attempts[-1].detail})"
    return ""


def _pass_reason(run: Run, budget: int, failures: Sequence[Failure]) -> str:
    if run.builds_only:
        return f"{plural(len(run.builds), 'build')} succeeded, and no test was recorded"
    if failures:
        return f"{_count_failures(failures)}, within the budget of {budget}"
    return f"No failures in {plural(sum(run.counts.values()), 'test')}"


def _describe_build(build: Build) -> str:
    return f"{build.recipe} failed in its {build.step} step" if build.step else f"{build.recipe} failed to build"


def _count_failures(failures: Sequence[Failure]) -> str:
    tests = sum(failure.test is not None for failure in failures)
    suites = len({failure.suite for failure in failures})
    parts = [f"{plural(tests, 'test')} failed"] if tests else []
    if len(failures) > tests:
        parts.append(f"{plural(len(failures) - tests, 'process', 'processes')} died outside any test")
    return f"{' and '.join(parts)} in {plural(suites, 'suite')}"
