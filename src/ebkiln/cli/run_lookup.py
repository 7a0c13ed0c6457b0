"""Finds the runs on this machine, and the run that a RUN argument means."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ebkiln.errors import InputError
from ebkiln.results.folder import JOURNAL, RESULT, RUN_COPY, holds_run, start_time

logger = logging.getLogger(__name__)

LATEST = "latest"
RUN_HELP = "a run folder, a result.json, an installed module's name, or `latest`"
_DEFAULT_FOLDER = "ebkiln-runs"


def runs_folder() -> Path:
    """Returns where a command puts a new run, unless it is given --out."""
    return Path(os.environ.get("EBKILN_RUNS") or _DEFAULT_FOLDER)


def search_folders() -> list[Path]:
    """Returns the folders whose runs are listed: where commands and `eb` put them, and the current one."""
    if os.environ.get("EBKILN_RUNS"):
        return [runs_folder(), Path()]
    from ebkiln.eb.config import read_config  # slow to import

    return [runs_folder(), Path(), read_config().installpath / _DEFAULT_FOLDER]


def runs_here(folders: list[Path]) -> list[Path]:
    """Returns the run folders in these folders, the latest first."""
    found = {os.path.realpath(run): run for folder in reversed(folders) for run in _runs_in(folder)}
    return sorted(found.values(), key=lambda run: (start_time(run), run), reverse=True)


def _runs_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from (path for path in folder.iterdir() if os.path.isfile(path / JOURNAL))


def find_run(name: str, other_than: Sequence[Path] = ()) -> Path:
    """Returns a run folder or a result.json. A path that exists wins over any other meaning of the name.

    `latest` never means one of `other_than`, nor a copy of one: a run must not be its own baseline.
    """
    path = Path(name)
    if os.path.isdir(path) and not os.path.exists(path / JOURNAL) and os.path.isfile(path / RESULT):
        return path / RESULT  # as in a clone of a gist
    if os.path.isfile(path) and path.name == JOURNAL:
        return path.parent
    if os.path.exists(path) and (not os.path.isdir(path) or os.path.exists(path / JOURNAL)):
        return path
    if name.lower() == LATEST:
        return _latest(other_than)
    if name and holds_run(runs_folder() / name):
        return runs_folder() / name
    found = None if path.is_absolute() or name.startswith(".") else _of_module(name)
    if found is None and not os.path.isdir(path):
        raise InputError(f"{name} holds no run, and is no installed module", f"give {RUN_HELP}; see `ebkiln runs`")
    return found or path


def run_name(path: Path) -> str:
    """Returns a short name for a run. Every result.json, and every installation's copy, has the same last name."""
    path = path.resolve()
    if path.name == RUN_COPY:
        return "/".join(path.parts[-4:-2])
    return f"{path.parent.name}/{path.name}" if path.name == RESULT else path.name


def _latest(other_than: Sequence[Path]) -> Path:
    folders = search_folders()
    excluded = {start_time(path.parent if path.name == RESULT else path) for path in other_than}
    runs = [run for run in runs_here(folders) if start_time(run) not in excluded]
    if not runs:
        raise InputError(f"There is no latest run in {' or '.join(map(str, folders))}", "give a run folder")
    logger.info("The latest run is %s.", runs[0])
    return runs[0]


def _of_module(name: str) -> Path | None:
    from ebkiln.eb.installations import find_installation  # slow to import

    installation = find_installation(name)
    if installation and not installation.run:
        advice = "run `ebkiln test --module` on it, and give that run"
        raise InputError(f"The module {installation.module} holds no run of ebkiln's", advice)
    return installation.run if installation else None
