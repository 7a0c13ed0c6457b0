"""Reads a run back from its result.json, so that a published report can serve where a run folder is only read."""

from __future__ import annotations

import base64
import json
import lzma
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from ebkiln.errors import InputError
from ebkiln.results.builder import RunBuilder
from ebkiln.results.event_checks import check_types
from ebkiln.results.event_types import Event
from ebkiln.results.folder import read_run
from ebkiln.results.model import Outcome, Run, SuiteKey
from ebkiln.serialization import from_json
from ebkiln.text import decode
from ebkiln.units import plural

RESULT_FORMAT = 1
_LARGEST = 2 << 30  # bytes, also after unpacking
_Json = Mapping[str, Any]


def read_run_or_result(path: Path) -> Run:
    """Reads a run folder, or a result.json."""
    return read_run(path) if path.is_dir() or not path.exists() else _read_result(path)


def _read_result(path: Path) -> Run:
    advice = "give a run folder, or a result.json that ebkiln wrote"
    try:
        document = _load(path)
        if "runs" in document:
            raise InputError(f"{path} holds several runs", "give the result.json of one")
        if document["format"] != RESULT_FORMAT:
            raise InputError(f"{path} is in format {document['format']!r}, not {RESULT_FORMAT}", "upgrade ebkiln")
        run, counts = _build_run(document), document["counts"]
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror})", "check the path") from error
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, lzma.LZMAError) as error:
        raise InputError(f"{path} is not a whole result.json", advice) from error
    if +run.counts != counts:
        raise InputError(f"{path} does not hold the tests that it counts", advice)
    return run


def _load(path: Path) -> _Json:
    if path.stat().st_size > _LARGEST:
        raise InputError(f"{path} is over {_LARGEST >> 30} GiB, the limit for a result.json", "give its run folder")
    document: dict[str, Any] = json.loads(decode(path.read_bytes()))
    if "packed" in document:
        document |= json.loads(lzma.LZMADecompressor().decompress(base64.b64decode(document["packed"]), _LARGEST))
    return document


def _build_run(document: _Json) -> Run:
    builder = RunBuilder()
    for event in _events(document):
        check_types(event)
        builder.apply(cast(Event, event))
    run = builder.run
    run.from_result_file = True
    run.seconds = float(document["seconds"])
    if not math.isfinite(run.seconds):
        raise ValueError("its time is not a number")
    run.commands = from_json(document.get("commands", []), list[str])
    run.installation_changes = from_json(document.get("installation_changes", []), list[str])
    run.damaged = from_json(document.get("damaged", ""), str) or _lost_by_release_0_1(document)
    omitted = 0
    for stored in document["suites"]:
        counts = Counter(from_json(stored.get("omitted", {}), dict[Outcome, int]))
        if any(outcome.is_failure or count < 0 for outcome, count in counts.items()):
            raise ValueError("a failure is never omitted")
        run.by_key[SuiteKey(stored["name"], stored["variant"])].omitted = counts
        run.counts.update(counts)
        omitted += sum(counts.values())
    note = f"This was read from a shortened result.json, which only counts {plural(omitted, 'test')} that did not fail."
    if omitted and note not in run.warnings:
        run.warnings.append(note)
    return run


def _events(document: _Json) -> Iterator[dict[str, Any]]:
    """Yields the events of a journal that gives the same results. They have no times, so there is no timeline."""
    yield {"event": "run", "subject": document["subject"], "selection": document["selection"]}
    yield {
        "event": "sitting",
        "time": datetime.fromisoformat(document["started"]).timestamp() if document.get("started") else 0,
        "invocation": document.get("invocation", {}),
        "policy": document.get("policy") or _policy_of_release_0_1(document),
        "variables": document.get("variables", {}),
        "records_causes": "policy" in document,
    }
    yield {"event": "packages", "versions": document.get("packages", {})}
    yield from ({"event": "host", "host": host} for host in document["hosts"])
    yield from ({**build, "event": "build"} for build in document["builds"])
    yield from ({"event": "commit", "pull": pull, "sha": sha} for pull, sha in document.get("commits", {}).items())
    for change, description in document.get("harness_changes", {}).items():
        yield {"event": "harness", "change": change, "description": description}
    yield from ({"event": "warning", "note": note} for note in document["warnings"])
    for stored in document["measurements"]:
        yield {"event": "measurement", "measurement": _measurement(stored, document["metrics"])}
    for suite in document["suites"]:
        yield from _suite_events(suite)
    if document.get("session_ended", True):
        yield {"reason": "", **(document.get("stop") or {}), "event": "stop"}


def _measurement(stored: _Json, metrics: _Json) -> _Json:
    def values(fields: _Json, *names: str) -> list[Any]:
        return [math.nan if fields[name] is None else fields[name] for name in names]

    return {
        **stored,
        "metrics": {name: values(metrics[name], "value", "unit", "note") for name in stored["metrics"]},
        "sweep": [values(point, "size", "latency", "bus_bandwidth") for point in stored["sweep"]],
    }


def _suite_events(suite: _Json) -> Iterator[dict[str, Any]]:
    about = {"suite": suite["name"], **({"variant": suite["variant"]} if suite["variant"] else {})}
    yield {"event": "collected", **about, "tests": [test["id"] for test in suite["tests"]]}
    for test in suite["tests"]:
        yield from ({**attempt, "event": "result", **about, "test": test["id"]} for attempt in test["attempts"])
        if test.get("triage"):
            yield {"event": "triage", "of": [suite["name"], suite["variant"], test["id"]], "triage": test["triage"]}
    yield from ({**error, "event": "fault", **about} for error in suite["faults"])
    if suite.get("ended", suite["status"] != "incomplete"):
        yield {"event": "end", **about, "seconds": suite["seconds"], "note": suite["note"]}


def _policy_of_release_0_1(document: _Json) -> _Json:
    """That release stored no policy. A run that passed gets one that lets it pass, and any other gets none."""
    if document["verdict"]["status"] != "passed":
        return {}
    known, budget = [], 0
    for suite in document["suites"]:
        for found in (*suite["faults"], *suite["tests"]):
            reason = found.get("known") or (found.get("baseline") and "It failed in the baseline too.")
            name = {"test": found["id"]} if "id" in found else {"suite": suite["name"]}
            if reason:
                known.append({**name, "outcome": found["outcome"], "reason": reason})
            elif Outcome(found["outcome"]).is_failure:
                budget += 1
    return {"max_failed": budget, "known": known}


def _lost_by_release_0_1(document: _Json) -> str:
    """Returns why the run cannot pass, if that release's file has the reason only as text."""
    verdict = document["verdict"]
    unclear = verdict["status"] == "inconclusive" or any(cause["kind"] == "slowdown" for cause in document["causes"])
    return from_json(verdict["reason"], str).removesuffix(".") if unclear and "policy" not in document else ""
