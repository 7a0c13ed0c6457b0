"""Turns the names and globs that a user gave into suites."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from ebkiln.errors import InputError, did_you_mean
from ebkiln.results.model import Selection
from ebkiln.runner.discovery.plan import suite_pattern
from ebkiln.runner.profiles.base import SuiteList
from ebkiln.worker.suite_names import matches_any


def select(available: SuiteList, selection: Selection, lenient: bool) -> tuple[list[str], list[str]]:
    """Returns the suites to run, and warnings. If `lenient`, an exclusion that matches nothing only warns."""
    chosen = [] if selection.suites else list(available.default)
    for pattern in selection.suites:
        matches = _matches(pattern, available)
        if not matches:
            raise _unknown("suite", pattern, available)
        chosen += matches

    excluded, errors = set(), []
    for pattern in selection.exclude:
        matches = _matches(pattern, available)
        excluded.update(matches)
        if not matches and not any(matches_any(name, [suite_pattern(pattern)]) for name in available.modules):
            errors.append(_unknown("suite to exclude", pattern, available))
    if errors and not lenient:
        raise errors[0]
    return [name for name in dict.fromkeys(chosen) if name not in excluded], [str(error) for error in errors]


def check_selection(selection: Selection) -> None:
    """Rejects what is invalid in any tree. Otherwise a worker would, after its imports."""
    for letter, expression in {"k": selection.keyword, "m": selection.markers}.items():
        if expression:
            check_keyword(expression, f"-{letter}")
            if any(re.match(f"-[lqsvx]*{letter}", argument) for argument in selection.pytest_args):
                raise InputError(f"-{letter} is given both before and after --", "join the two with `and` or `or`")
    for pattern in selection.exclude:
        if "::" in pattern:
            raise InputError(f"--exclude takes suites, and {pattern!r} is a test", "leave tests out with -k 'not NAME'")


def check_keyword(expression: str, flag: str = "-k") -> None:
    from _pytest.mark.expression import Expression, ParseError  # slow to import, and needed only here

    try:
        Expression.compile(expression)
    except ParseError as error:
        raise InputError(f"{flag} {expression!r} is not a pytest expression ({error})", "correct it") from error


def _matches(pattern: str, available: SuiteList) -> list[str]:
    name = suite_pattern(pattern)
    listed = [*available.default, *available.others]
    if name in listed or name in available.files:
        return [name]
    return [candidate for candidate in listed if fnmatchcase(candidate, name)]


def _unknown(what: str, pattern: str, available: SuiteList) -> InputError:
    name = suite_pattern(pattern)
    listed = list(dict.fromkeys([*available.default, *available.others, *available.modules]))
    if any(candidate.startswith(f"{name}/") for candidate in listed):
        advice = f"did you mean '{name}/*'?"
    else:
        advice = did_you_mean(name, listed) or "a suite is a file's path in the tree, without .py"
    return InputError(f"The tree has no {what} named {pattern.strip()!r}", advice)
