"""The options of pytest's that mean something else where many processes share a run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ebkiln.errors import InputError
from ebkiln.results.model import Attempt, SuiteKey
from ebkiln.results.observer import Observer, Snapshot
from ebkiln.runner.streaks import RunHopeless
from ebkiln.units import plural

# Each with what to do instead.
_REFUSED = {
    "--co|--collect-?only": "use --list",
    "--lf|--last-failed|--sw|--stepwise": "use --only-failed",
    "--pdb|--trace": "workers have no terminal, so run pytest itself on that test",
    "--junit-?xml": "each worker would replace the file, so use `ebkiln report --format junit`",
    "-h|--help|-V|--version|--markers|--fixtures(-per-test)?|--funcargs|--cache-show|--setup-?(only|plan)": (
        "run pytest itself for that"
    ),
}
_EXIT_FIRST = re.compile(r"--exitfirst|-[lqsv]*x[lqsvx]*")


def check_pytest_args(arguments: Sequence[str]) -> None:
    for option in (argument.partition("=")[0] for argument in arguments):
        for pattern, advice in _REFUSED.items():
            if re.fullmatch(pattern, option):
                raise InputError(f"pytest's option {option} cannot be used in a run", advice)


def failure_limit(arguments: Sequence[str]) -> int:
    """Returns the number of failures after which -x or --maxfail stops the run, or 0."""
    limit = 0
    for argument, following in zip(arguments, [*arguments[1:], ""]):
        option, _, value = argument.partition("=")
        if _EXIT_FIRST.fullmatch(argument):
            limit = 1
        elif option == "--maxfail" and (value or following).isdecimal():
            limit = int(value or following)
    return limit


class FailureLimit:
    """Passes progress on, and ends the run once this many tests or suites have failed."""

    def __init__(self, limit: int, observer: Observer) -> None:
        self._limit = limit
        self._observer = observer
        self._failed: set[tuple[SuiteKey, str | None]] = set()

    def on_progress(self, snapshot: Snapshot) -> None:
        self._observer.on_progress(snapshot)

    def on_failure(self, suite: SuiteKey, test: str | None, attempt: Attempt) -> None:
        self._observer.on_failure(suite, test, attempt)
        self._failed.add((suite, test))
        if 0 < self._limit <= len(self._failed):
            raise RunHopeless(f"-x or --maxfail allows no more after {plural(self._limit, 'failure')}")
