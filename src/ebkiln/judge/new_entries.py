"""Turns the failures of runs into entries for a known-failures file."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ebkiln.judge.failures import Failure
from ebkiln.judge.scopes import NO_GPU, scope_mismatch
from ebkiln.judge.waivers import find_failures
from ebkiln.results.model import Outcome, Run, SuitePhase, Test
from ebkiln.results.policy import KnownFailure, Policy
from ebkiln.results.redaction import MASK
from ebkiln.results.triage import Explanation
from ebkiln.text import one_line

_MOST_PACKAGES = 5
# What a glob or a TOML file cannot hold as itself: a star, half a character, and a space at either end.
_NOT_LITERAL = re.compile(r"[*\ud800-\udfff]|^\s|\s\Z")


class _Place(NamedTuple):
    run: Run
    host: str


class _Sighting(NamedTuple):
    run: Run
    failure: Failure

    @property
    def place(self) -> _Place:
        return _Place(self.run, self.failure.host)


@dataclass(frozen=True)
class NewEntry:
    entry: KnownFailure  # its reason is "" if there is none to give
    machine: bool  # the machine caused one of its failures
    covers_pass: bool  # no scope tells its failures from a run in which it passed


def new_entries(
    runs: Sequence[Run], known: Sequence[KnownFailure], reason: str, redact: Callable[[str], str]
) -> list[NewEntry]:
    """Returns entries that excuse each failure that `known` does not, in the narrowest scope that the runs support."""
    by_name: defaultdict[tuple[str | None, str, SuitePhase | None], list[_Sighting]] = defaultdict(list)
    for run in runs:
        for failure in find_failures(run, Policy(known=tuple(known))):
            if not failure.waiver:
                suite = "" if failure.test else failure.suite.name
                by_name[failure.test, suite, failure.stage].append(_Sighting(run, failure))
    entries = []
    for (test, suite, stage), sightings in by_name.items():
        name = _NOT_LITERAL.sub("?", redact(test or suite)).replace(MASK, "*")
        passes = list(_passes(runs, sightings[0].failure))
        for scope, covered in _scopes(sightings, passes):
            first, *others = dict.fromkeys(each.failure.outcome.value for each in covered)
            entry = replace(
                scope,
                reason=one_line(redact(_reason(covered, reason)), 2000),
                test=name if test else None,
                suite=None if test else name,
                stage=stage.value if stage else None,
                outcome=first,
                other_outcomes=tuple(others),
            )
            covers_pass = not all(scope_mismatch(scope, *place) for place in passes)
            entries.append(NewEntry(entry, any(each.failure.machine for each in covered), covers_pass))
    return list(dict.fromkeys(entries))


def _reason(sightings: Sequence[_Sighting], given: str) -> str:
    examined = (run.triage.get((failure.suite, failure.test or "")) for run, failure in sightings)
    triage = next((each for each in examined if each and each.explanation is not Explanation.NOT_EXPLAINED), None)
    if triage:
        return f"{given} Triage: {triage.summary}." if given else f"Triage: {triage.summary}."
    if given or not any(run.triage for run, _ in sightings):
        return given
    failure = sightings[0].failure
    return f"Triage did not explain it. Its error is: {failure.detail or failure.outcome.value}"


def _passes(runs: Sequence[Run], failure: Failure) -> Iterator[_Place]:
    """Yields where the same test passed, or where the same suite had no error."""
    for run in runs:
        suite = run.by_key.get(failure.suite)
        if suite and failure.test in suite.attempts:
            outcome, attempt = Test("", suite.attempts[failure.test]).final_attempt
            if outcome is Outcome.PASSED:
                yield _Place(run, attempt.host)
        elif suite and not failure.test and suite.ended and suite.attempts and not suite.errors:
            yield from (_Place(run, host) for host in run.hosts or [""])


def _scopes(sightings: list[_Sighting], passes: Sequence[_Place]) -> Iterator[tuple[KnownFailure, list[_Sighting]]]:
    """Yields one scope for all sightings. If that would also cover a pass, yields one for each kind of place."""
    common = _scope([each.place for each in sightings], passes)
    if all(scope_mismatch(common, *place) for place in passes):
        yield common, sightings
        return
    by_scope = defaultdict(list)
    for each in sightings:
        by_scope[_scope([each.place], passes)].append(each)
    yield from by_scope.items()


def _scope(places: Sequence[_Place], passes: Sequence[_Place]) -> KnownFailure:
    """Returns an entry that has only a scope: what all these places share."""
    hosts = [run.hosts.get(host, {}) for run, host in places]
    cpu = _shared([host.get("cpu") for host in hosts]) or _shared([host.get("architecture") for host in hosts])
    gpu = _shared([min(host["gpus"], default=NO_GPU) if "gpus" in host else None for host in hosts])
    runs = [run for run, _ in places]
    scope = KnownFailure("", pytorch=_range([run.target.pytorch for run in runs]), cpu=cpu, gpu=gpu)

    def requirement(name: str) -> str:
        versions = _range([run.packages.get(name) for run in runs])
        return f"{name}{versions}" if versions else ""

    # The package that a recipe or module is named after, and those that tell a pass from these failures.
    subject = runs[0].target.recipe or (runs[0].invocation.module or "").rpartition(",")[2]
    names: list[str] = [canonicalize_name(re.split(r"/|-\d", subject)[0])]
    for run, host in passes:
        if not scope_mismatch(scope, run, host) and run.packages:
            theirs = ((name, run.packages.get(name)) for name in sorted(runs[0].packages))
            names += [name for name, version in theirs if all(each.packages.get(name) != version for each in runs)]
    return replace(scope, packages=tuple(filter(None, map(requirement, dict.fromkeys(names))))[:_MOST_PACKAGES])


def _shared(names: Sequence[str | None]) -> str | None:
    """Returns a glob for the name, if all are the same."""
    name = names[0]
    if not name or not name.strip() or len(set(names)) > 1:
        return None
    return re.sub(r"^\s|\s\Z", "?", glob.escape(name))


def _range(versions: Sequence[str | None]) -> str | None:
    """Returns the smallest range with all these versions, or None if one is not known."""
    with suppress(InvalidVersion):
        releases = sorted(Version(Version(version or "").base_version) for version in versions)
        return f"=={releases[0]}" if releases[0] == releases[-1] else f">={releases[0]},<={releases[-1]}"
    return None
