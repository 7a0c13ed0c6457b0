"""The pytest plugin that follows the collection of a tree, and keeps each file's trouble to that file."""

from __future__ import annotations

import os
import sys
import traceback
import types
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from .messages import CollectionFailed, CollectionPlan, SuiteSkipped
from .outcomes import describe, skip_reason
from .suite_names import matches_any, suite_name

WHOLE_TREE = ""  # in place of a file


class Collection:
    def __init__(self, plan: CollectionPlan, on_file: Callable[[str], None]) -> None:
        self.files: dict[str, str] = {}  # the test files, each with the conftest.py that stopped its import, or ""
        self.problems: dict[str, CollectionFailed | SuiteSkipped] = {}  # by file
        self.left_out: set[str] = set()  # the test files that the plan does not want
        self.bad_selection = False  # as with an id that names no test; no file's problem is the reason for that
        self._plan = plan
        self._on_file = on_file
        self._root = Path.cwd()
        self._names: dict[Path, str] = {}
        self._current = WHOLE_TREE
        self._stopped: dict[Path, str] = {}  # the folders whose conftest.py failed or skipped, each with that file
        self._stopping: set[str] = set()  # those of the files that have a test file below them

    def name(self, path: Path) -> str:
        """Returns a file's path in the tree. One outside it, as with --pyargs, is named by its package."""
        if path not in self._names:
            bases = [self._root, *sorted(map(Path, filter(os.path.isabs, sys.path)), reverse=True), Path("/")]
            self._names[path] = next(str(path.relative_to(base)) for base in bases if path.is_relative_to(base))
        return self._names[path]

    def problem_of(self, file: str) -> CollectionFailed | SuiteSkipped | None:
        return self.problems.get(WHOLE_TREE) or self.problems.get(self.files.get(file) or file)

    def imported_files(self) -> list[str]:
        """Returns the test files whose import has ended with no error and no skip."""
        files = () if self._plan["list_only"] else self.files.keys() - self._plan["fatal"]
        return sorted(file for file in files if not self.files[file] and not self.problem_of(file))

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Guards each import of a conftest.py. pytest has no hook for it, and would give up the whole tree."""
        manager: Any = early_config.pluginmanager
        import_conftest = manager._importconftest

        def guarded(path: Path, *arguments: Any, **keywords: Any) -> Any:
            file, outer = self.name(path), self._current
            if file in self._plan["fatal"]:
                self._stopped[path.parent] = file
            if not self._stopped_by(path):
                self._enter(file)
                try:
                    return import_conftest(path, *arguments, **keywords)
                except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as error:
                    self.problems[file], self._stopped[path.parent] = _conftest_problem(error), file
                finally:
                    self._enter(outer)
            return types.ModuleType("conftest")

        manager._importconftest = guarded

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if self._plan["paths"]:  # `addopts` may name others
            session.config.args = list(self._plan["paths"])

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Leaves out a folder that cannot be listed. The runner warns of it."""
        return True if collection_path.is_dir() and not os.access(collection_path, os.R_OK | os.X_OK) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Keeps pytest from importing a file that is not wanted, or that cannot be imported."""
        if not _is_file(collector):
            return None
        file, plan = self.name(collector.path), self._plan
        conftest = self._stopped_by(collector.path)
        self._stopping.add(conftest)
        suite = suite_name(file)
        if not matches_any(suite, plan["suites"] or ["*"]) or matches_any(suite, plan["exclude"]):
            self.left_out.add(file)
        elif conftest or file in plan["fatal"] or plan["list_only"]:
            self.files[file] = conftest
        else:
            if not _is_doctest_module(collector):  # any module is one of those, so it counts only if it has tests
                self.files[file] = ""
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_watch_collector(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        file = self.name(collector.path) if any(map(_is_file, collector.listchain())) else WHOLE_TREE
        self._enter(file)
        outcome = yield
        raised = outcome.excinfo and outcome.excinfo[1]
        if isinstance(raised, SystemExit):  # pytest itself calls this an internal error
            self._note(file, exit_problem(raised))
            outcome.force_result(pytest.CollectReport(collector.nodeid, "passed", None, []))
        elif not raised:
            problem = report_problem(outcome.get_result())
            if problem and (_is_file(collector) or problem["type"] == "collection_failed"):
                self._note(file, problem)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        self._enter(WHOLE_TREE)
        raised = (yield).excinfo
        self.bad_selection = bool(raised) and isinstance(raised[1], pytest.UsageError)
        for item in items:
            self.files.setdefault(self.name(item.path), "")
        for conftest in set(self._stopped.values()) - self._stopping:  # no suite would show its failure
            self.files[conftest] = ""

    def _note(self, file: str, problem: CollectionFailed | SuiteSkipped) -> None:
        if file not in self.problems or self.problems[file]["type"] == "skipped":
            self.problems[file] = problem
        if file:
            self.files.setdefault(file, "")

    def _enter(self, file: str) -> None:
        if file != self._current:
            self._current = file
            self._on_file(file)

    def _stopped_by(self, path: Path) -> str:
        return next((file for folder, file in self._stopped.items() if path.is_relative_to(folder)), "")


def report_problem(report: pytest.CollectReport) -> CollectionFailed | SuiteSkipped | None:
    if report.failed:
        detail, trace = describe(report)
        return {"type": "collection_failed", "detail": detail, "trace": trace}
    return {"type": "skipped", "reason": skip_reason(report)} if report.skipped else None


def exit_problem(raised: SystemExit) -> CollectionFailed | SuiteSkipped:
    if raised.code:
        return {"type": "collection_failed", "detail": f"SystemExit: {raised.code}", "trace": ""}
    return {"type": "skipped", "reason": "it exited on import"}


def _conftest_problem(error: BaseException) -> CollectionFailed | SuiteSkipped:
    if isinstance(error, SystemExit):
        return exit_problem(error)
    if isinstance(error, pytest.skip.Exception):
        return {"type": "skipped", "reason": str(error)}
    if type(error).__name__ == "ConftestImportFailure":
        error = error.__cause__ or error
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    trace = "".join(line for line in lines if "/_pytest/" not in line and "<frozen importlib" not in line)
    return {"type": "collection_failed", "detail": f"{type(error).__name__}: {error}".strip(), "trace": trace}


def _is_file(collector: object) -> bool:
    return isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)  # pytest 7 has both


def _is_doctest_module(collector: pytest.Collector) -> bool:
    return type(collector).__name__ == "DoctestModule"
