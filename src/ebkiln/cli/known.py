"""Add the failures of runs to a known-failures file. Give runs that passed too: they narrow each entry's scope."""

from __future__ import annotations

import argparse
import logging
import os
from pathlib import Path

from ebkiln.cli.run_lookup import RUN_HELP, find_run
from ebkiln.errors import InputError
from ebkiln.judge.new_entries import new_entries
from ebkiln.report.terminal import labelled
from ebkiln.results.known_file import add_known
from ebkiln.results.policy import KnownFailure, load_known
from ebkiln.results.redaction import Redactor
from ebkiln.results.result_file import read_run_or_result
from ebkiln.text import abbreviate, one_line
from ebkiln.units import plural

logger = logging.getLogger(__name__)

_MOST_LINES = 30


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add("--into", type=Path, required=True, metavar="FILE", help="the known-failures file; it is made if it is missing")
    add("--reason", default="", metavar="TEXT", help="why the tests fail (default: what `ebkiln triage` found)")


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.into
    known = load_known(path) if path.exists() else ()
    runs = [read_run_or_result(find_run(name)) for name in arguments.runs]
    found = new_entries(runs, known, one_line(arguments.reason, 10_000), Redactor(os.environ))
    # An id that held a secret becomes a glob, which the file may have already.
    new = [each for each in found if each.entry not in known]
    unexplained = [one_line(each.entry.name) for each in new if not each.entry.reason]
    if unexplained:
        message = f"Nothing was added, since there is no reason for {abbreviate(unexplained)}"
        raise InputError(message, "give --reason, or run `ebkiln triage` first")
    if not new:
        print(f"Nothing to add: the runs have no failure that {path} does not excuse.")
        return 0

    add_known(path, [each.entry for each in new])
    for each in new[:_MOST_LINES]:
        print(labelled("ADDED", one_line(f"{each.entry.name}: {_terms(each.entry)}", 1000)))
    if len(new) > _MOST_LINES:
        print(labelled("", f"and {len(new) - _MOST_LINES:,} more"))
    print(f"Added {plural(len(new), 'entry', 'entries')} to {path}. Use it with --known, or a recipe's known_failures.")
    if of_machine := [one_line(each.entry.name) for each in new if each.machine]:
        logger.warning("The machine seems at fault for %s; fix that rather than excuse it.", abbreviate(of_machine))
    if wide := [one_line(each.entry.name) for each in new if each.covers_pass]:
        logger.warning("These also passed, in a run with the same scope, so they may be flaky: %s.", abbreviate(wide))
    if globs := [one_line(each.entry.name) for each in new if {"*", "?"} & set(each.entry.name)]:
        logger.warning("These names had to be written as globs, which may excuse other tests: %s.", abbreviate(globs))
    return 0


def _terms(entry: KnownFailure) -> str:
    scope = [f"{key} {value}" for key in ("stage", "pytorch", "cpu", "gpu") if (value := getattr(entry, key))]
    return ", ".join([" or ".join(entry.outcomes), *scope, *entry.packages])
