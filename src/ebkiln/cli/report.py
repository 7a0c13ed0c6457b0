"""Print the report of one or more runs, or publish it. Each is judged under its own policy unless given another."""

from __future__ import annotations

import argparse
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ebkiln.cli.options import EXIT_STATUS, add_policy_options, at_least, chosen_policy
from ebkiln.cli.run_lookup import RUN_HELP, find_run
from ebkiln.errors import InputError
from ebkiln.judge.judged_run import JudgedRun, overall
from ebkiln.log import configure_logging
from ebkiln.report.html import render_html
from ebkiln.report.json import render_json_of
from ebkiln.report.junit import render_junit
from ebkiln.report.markdown import render_markdown_of
from ebkiln.results.redaction import Redactor
from ebkiln.results.result_file import read_run_or_result
from ebkiln.text import one_line

logger = logging.getLogger(__name__)

FORMATS = {"md": render_markdown_of, "html": render_html, "junit": render_junit, "json": render_json_of}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="default: md")
    add = parser.add_argument_group("publishing").add_argument
    add("--gist", action="store_true", help="upload the report and logs as a secret gist (Gitea: as attachments)")
    add("--public", action="store_true", help="make the gist public")
    add("--pr", type=at_least(1), metavar="N", help="comment on this pull request")
    add("--commit", type=_commit, metavar="SHA", help="the commit that was tested (default: the one that eb fetched)")
    add("--repo", metavar="OWNER/NAME", help="of the pull request (default: the one that `eb --from-pr` reads)")
    add("--api-url", metavar="URL", help="default: $EBKILN_API_URL, $GITHUB_API_URL or GitHub; Gitea's ends in /api/v1")
    add("--token-file", type=Path, metavar="FILE", help="default: $GITHUB_TOKEN or $GITEA_TOKEN, or EasyBuild's token")
    add("--dry-run", action="store_true", help="print what would be sent, and make no request")
    add_policy_options(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_combination(arguments)
    if arguments.gist or arguments.pr:
        runs = _publish(arguments)
    else:
        runs = _judge_runs(arguments, Redactor(os.environ))
        _print(FORMATS[arguments.format or "md"](runs))
    return EXIT_STATUS[overall(runs)]


def _publish(arguments: argparse.Namespace) -> list[JudgedRun]:
    """Publishes the report and prints its addresses. Returns the runs that it covers."""
    # Imported late, so that printing a report does not wait for `requests` to load.
    from ebkiln.cli.publishing import chosen_destination
    from ebkiln.forge.publish import dry_run_text, publish

    destination = chosen_destination(arguments)
    redact = Redactor(os.environ, {"TOKEN": destination.token})  # a token from a file or the keyring is in no variable
    configure_logging(logger.isEnabledFor(logging.DEBUG), redact)
    runs = _judge_runs(arguments, redact)
    if arguments.dry_run:
        _print(dry_run_text(runs, destination, redact))
        return runs
    published = publish(runs, destination, redact)
    if published.files:
        _print([f"Report: {one_line(published.files)}\n"])
    if published.comment:
        _print([f"Comment: {one_line(published.comment.url)}\n"])
    return runs


def _judge_runs(arguments: argparse.Namespace, redact: Redactor) -> list[JudgedRun]:
    """Reads and judges each run folder. One that is given twice counts once."""
    runs = []
    folders = list({os.path.realpath(folder): folder for folder in map(find_run, arguments.runs)}.values())
    for folder in folders:
        recorded = read_run_or_result(folder)
        policy = chosen_policy(arguments, recorded.policy, folders)
        runs.append(JudgedRun.of(recorded, policy, Path(os.path.abspath(folder)), redact))
    return runs


def _print(pieces: Iterable[str]) -> None:
    """Prints in UTF-8 whatever the locale is, because the HTML and the XML declare that encoding."""
    sys.stdout.buffer.writelines(piece.encode(errors="backslashreplace") for piece in pieces)


def _check_combination(arguments: argparse.Namespace) -> None:
    publishing = arguments.gist or arguments.pr
    needs: Mapping[str, tuple[str, object]] = {
        "public": ("--gist", arguments.gist),
        "commit": ("--pr", arguments.pr),
        **dict.fromkeys(("repo", "api_url", "token_file", "dry_run"), ("--gist or --pr", publishing)),
    }
    for option, (other, given) in needs.items():
        if getattr(arguments, option) and not given:
            raise InputError(f"--{option.replace('_', '-')} has no effect without {other}", "add that, or leave it out")
    if publishing and arguments.format not in (None, "md"):
        advice = f"print --format {arguments.format} with a command of its own"
        raise InputError("A published report is Markdown", advice)


def _commit(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{7,64}", text.strip()):
        raise argparse.ArgumentTypeError("give a commit as 7 to 64 hexadecimal digits")
    return text.strip().lower()
