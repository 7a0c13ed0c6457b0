"""A comparison of runs, for a terminal and as JSON (format 1)."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict

from ebkiln.judge.comparison import Change, Comparison, TestHistory
from ebkiln.report.summary import counts_line
from ebkiln.report.terminal import GREEN, RED, YELLOW, labelled
from ebkiln.text import one_line

FORMAT = 1
_MOST_LINES = 20
_COLOURS = {Change.NEW: RED, Change.FIXED: GREEN}
_CLEARED = "The same tests fail in the first run as in the last, so the change is not at fault."


def render_comparison(comparison: Comparison, coloured: bool) -> Iterator[str]:
    def line(label: str, text: str, colour: int | None = None) -> str:
        return labelled(label, one_line(text, 500), colour if coloured else None) + "\n"

    for number, (name, run) in enumerate(comparison.runs.items(), 1):
        yield line(f"Run {number}", f"{name}: {counts_line(run)}")
    for name, values in comparison.differences.items():
        yield line("Differs", f"{name}: {' | '.join(one_line(value, 80) or '?' for value in values)}")
    for change, histories in reversed(list(comparison.changes.items())):  # the new failures last, next to the prompt
        for history in histories[:_MOST_LINES]:
            yield line(change.name, _describe(history), _COLOURS.get(change, YELLOW))
        if len(histories) > _MOST_LINES:
            yield line("", f"and {len(histories) - _MOST_LINES:,} more, which --json lists")
    yield line("Summary", ", ".join(f"{len(each):,} {change.value}" for change, each in comparison.changes.items()))
    for suspect in comparison.suspicion.suspects[:_MOST_LINES]:
        first, *more = suspect.evidence
        yield line("SUSPECT", f"{suspect.node}: {first}", RED)
        yield from (line("", text) for text in more)
    yield line("Nodes", comparison.suspicion.conclusion)
    if comparison.change_cleared:
        yield line("Change", _CLEARED, GREEN)


def _describe(history: TestHistory) -> str:
    name = f"{history.suite}, {history.stage.value}" if history.stage else history.test
    variant = f" [{history.suite.variant}]" if history.test and history.suite.variant else ""
    outcomes = " > ".join(outcome.value if outcome else "absent" for outcome in history.outcomes)
    return f"{name}{variant}: {outcomes}" + (f" ({one_line(history.detail, 150)})" if history.detail else "")


def render_comparison_json(comparison: Comparison) -> str:
    document = {
        "format": FORMAT,
        "runs": list(comparison.runs),
        "suspect_nodes": [suspect.node for suspect in comparison.suspicion.suspects],
        "suspects": [asdict(suspect) for suspect in comparison.suspicion.suspects],
        "conclusion": comparison.suspicion.conclusion,
        "change_cleared": comparison.change_cleared,
        "differences": comparison.differences,
        **{change.value: list(map(_entry, histories)) for change, histories in comparison.changes.items()},
    }
    return json.dumps(document, indent=1) + "\n"


def _entry(history: TestHistory) -> dict[str, object]:
    where = {"suite": history.suite.name, "variant": history.suite.variant, "id": history.test, "stage": history.stage}
    return {**where, "outcomes": history.outcomes, "detail": history.detail}
