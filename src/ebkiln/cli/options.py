"""Options and conventions that several commands share."""

from __future__ import annotations

import argparse
import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ebkiln.cli.run_lookup import find_run, run_name, runs_folder
from ebkiln.judge.verdict import Status
from ebkiln.judge.waivers import as_baseline
from ebkiln.results.policy import Baseline, Policy, load_known
from ebkiln.results.result_file import read_run_or_result

EXIT_STATUS = {Status.PASSED: 0, Status.FAILED: 1, Status.INCONCLUSIVE: 3}


def at_least(least: int) -> Callable[[str], int]:
    """Returns an argparse type for whole numbers from `least` up."""

    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return whole_number


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


class JoinModules(argparse.Action):
    """Joins the values of a repeated --module with commas, which is also how a run stores them."""

    def __call__(self, _: object, namespace: argparse.Namespace, value: object, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{value}" if earlier else value)


def new_folder() -> Path:
    """Returns the default path for a new run folder."""
    return runs_folder() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("policy")
    group.add_argument("--max-failed", type=at_least(0), metavar="N", help="failures to allow (default: 0)")
    group.add_argument("--known", type=Path, metavar="FILE", help="known failures, which are listed but don't count")
    group.add_argument("--baseline", metavar="RUN", help="an earlier run; only new failures count")


def chosen_policy(arguments: argparse.Namespace, recorded: Policy, judged: Sequence[Path] = ()) -> Policy:
    """Returns the recorded policy, with the parts that the options replace. `latest` is none of the `judged` runs."""
    return Policy(
        recorded.max_failed if arguments.max_failed is None else arguments.max_failed,
        recorded.known if arguments.known is None else load_known(arguments.known),
        recorded.baseline if arguments.baseline is None else _load_baseline(arguments.baseline, judged),
    )


def _load_baseline(name: str, judged: Sequence[Path]) -> Baseline:
    path = find_run(name, other_than=judged)
    return as_baseline(read_run_or_result(path), run_name(path))
