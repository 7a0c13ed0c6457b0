"""Run a tree of pytest or unittest files, or with no TREE the acceptance suite, and account for every test."""

from __future__ import annotations

import argparse
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from ebkiln.cli.options import (
    EXIT_STATUS,
    JoinModules,
    add_policy_options,
    at_least,
    chosen_policy,
    new_folder,
    seconds,
)
from ebkiln.cli.tree_paths import in_tree, tree_and_suites
from ebkiln.errors import InputError
from ebkiln.report.terminal import render_summary, wants_colour
from ebkiln.results.folder import read_run
from ebkiln.results.model import Run, Selection
from ebkiln.results.policy import Policy
from ebkiln.runner.listing import Listing
from ebkiln.session.list_tests import list_tests
from ebkiln.session.module_tests import with_module_tests
from ebkiln.session.options import ResumeMode, RunOptions
from ebkiln.session.pytest_args import check_pytest_args
from ebkiln.session.run_tests import run_tests
from ebkiln.text import one_line, strip_control

logger = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Arguments after -- go to pytest."
    parser.set_defaults(passed_on=[])
    add = parser.add_argument
    add("tree", nargs="?", type=Path, metavar="TREE", help="a folder of tests, such as PyTorch's test/, or a file")
    add("suites", nargs="*", default=[], metavar="SUITE", help="a file in TREE (.py is optional), a glob or a test id")
    add("--out", type=Path, metavar="RUN", help="the run folder (default: a new one in $EBKILN_RUNS or ./ebkiln-runs)")
    add("-j", "--jobs", type=at_least(1), metavar="N", help="CPU slots (default: the job's CPUs)")
    add("-k", dest="keyword", metavar="EXPR", help="only the tests that this pytest expression matches")
    add("-m", dest="markers", metavar="EXPR", help="only the tests whose markers match this pytest expression")
    add("--list", action="store_true", help="print the ids of the selected tests, and run none")
    add("--exclude", action="append", default=[], metavar="SUITE", help="leave a suite out; may be repeated")
    add("--split", action="append", default=[], metavar="SUITE", help="let several workers share this suite's tests")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each test, and for collection (default: 1800)")
    add("--retries", type=at_least(0), metavar="N", help="for a failed test, each in a new process (default: 2)")
    add("--plain-harness", action="store_true", help="make no change to the test harness, and fork no worker (slower)")
    add("--slurm", type=at_least(1), default=0, metavar="JOBS", help="spread the suites over this many Slurm jobs")
    add("--sbatch", action="append", default=[], metavar="OPTIONS", help="for those jobs: --sbatch='--mem=64G -t 600'")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--python", metavar="EXE", help="the Python under test (default: the one on PATH)")
    text = "load this module and test its Python, with no TREE by the module's own tests; may be repeated"
    add("--module", action=JoinModules, metavar="NAME", help=text)
    add = parser.add_mutually_exclusive_group().add_argument
    for mode, what in ((ResumeMode.RESUME, "has not run"), (ResumeMode.ONLY_FAILED, "failed")):
        text = f"continue the run in --out with what {what}"
        add(f"--{mode.value}", dest="resume_mode", action="store_const", const=mode, help=text)
    add_policy_options(parser)


def run(arguments: argparse.Namespace) -> int:
    check_pytest_args(arguments.passed_on)
    if arguments.list and arguments.resume_mode:
        raise InputError("--list runs no test, so it cannot continue a run", "leave one of the two out")
    arguments.tree, arguments.suites = tree_and_suites(arguments.tree, arguments.suites)
    if arguments.tree:
        arguments.exclude = [in_tree(arguments.tree, name) for name in arguments.exclude]
        arguments.split = [in_tree(arguments.tree, name) for name in arguments.split]
    options, policy = _options_and_policy(arguments)
    if arguments.list:
        return _print_tests(options)
    judged = run_tests(options, policy)
    sys.stdout.writelines(render_summary(judged.run, judged.verdict, judged.folder, wants_colour(sys.stdout)))
    return EXIT_STATUS[judged.verdict.status]


def _print_tests(options: RunOptions) -> int:
    """Returns 1 if a suite cannot be collected or there is no test, as a run would."""
    listings: list[Listing] = []

    def show(suite: str, listing: Listing) -> None:
        listings.append(listing)
        sys.stdout.writelines(f"{strip_control(test)}\n" for test in listing.tests)
        if listing.error:
            logger.warning("%s cannot be collected (%s).", suite, one_line(listing.error))

    list_tests(options, show)
    if not any(listing.tests for listing in listings):
        logger.warning("No test was collected.")
        return 1
    return int(any(listing.error for listing in listings))


def _options_and_policy(arguments: argparse.Namespace) -> tuple[RunOptions, Policy]:
    """Combines the arguments with those of the run that is continued, if any."""
    earlier = _earlier_run(arguments) if arguments.resume_mode else Run()
    last = earlier.invocation
    module = None if arguments.python else arguments.module or last.module
    env = dict(os.environ)
    if module:
        from ebkiln.eb.modules_tool import module_environment

        env = module_environment(module)
    last_python = None if module else last.python
    options = RunOptions(
        out=arguments.out or new_folder(),
        python=arguments.python or last_python or _python_on_path(env),
        env=env,
        module=module,
        tree=arguments.tree or (Path(last.tree) if last.tree else None),
        suites=arguments.suites,
        exclude=arguments.exclude,
        keyword=arguments.keyword,
        markers=arguments.markers,
        pytest_args=arguments.passed_on,
        split=arguments.split or last.split,
        jobs=arguments.jobs,
        timeout=arguments.timeout or last.timeout,
        retries=last.retries if arguments.retries is None else arguments.retries,
        plain_harness=arguments.plain_harness or last.plain_harness,
        resume_mode=arguments.resume_mode,
        slurm_jobs=arguments.slurm,
        sbatch_options=_sbatch_options(arguments),
    )
    options, policy = with_module_tests(options, earlier.policy)
    return options, chosen_policy(arguments, policy, [options.out] if options.resume_mode else [])


def _python_on_path(env: Mapping[str, str]) -> str:
    path = env.get("PATH")
    return shutil.which("python", path=path) or shutil.which("python3", path=path) or sys.executable


def _earlier_run(arguments: argparse.Namespace) -> Run:
    flag = f"--{arguments.resume_mode.value}"
    if arguments.out is None:
        raise InputError(f"{flag} continues a run", "name its folder with --out")
    earlier = read_run(arguments.out)
    if earlier.invocation.bundle:
        raise InputError(f"The run in {arguments.out} is a bundle's and cannot be continued", "run `eb` again")
    if earlier.invocation.imported or earlier.invocation.benchmark:
        command = "ebkiln import" if earlier.invocation.imported else "ebkiln bench"
        raise InputError(f"The run in {arguments.out} came from `{command}` and cannot be continued", "start a new one")
    stored = earlier.selection
    given = Selection(
        tuple(arguments.suites) or stored.suites,
        tuple(arguments.exclude) or stored.exclude,
        arguments.keyword or stored.keyword,
        arguments.markers or stored.markers,
        tuple(arguments.passed_on) or stored.pytest_args,
    )
    if given != stored:
        raise InputError(
            f"{flag} keeps the run's own suites, exclusions, -k, -m and options for pytest",
            "leave them out, or start a new run",
        )
    return earlier


def _sbatch_options(arguments: argparse.Namespace) -> list[str]:
    if arguments.sbatch and not arguments.slurm:
        raise InputError("--sbatch has no effect without --slurm", "add --slurm JOBS")
    try:
        return [option for text in arguments.sbatch for option in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"--sbatch cannot be split into options ({error})", "check its quotes") from error
