"""A pytest session on one file that calls pytest itself, as PyTorch's do, or on one of our own modules."""

from __future__ import annotations

import builtins
import os
import sys
import types
import unittest
from collections.abc import Generator
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

import pytest

from .collection import exit_problem, report_problem
from .environment_watch import EnvironmentWatch
from .import_hooks import reduced_gc
from .messages import RunSuite
from .pytest_plugin import Plugin


class MainSession:
    def __init__(self, plugin: Plugin, task: RunSuite, forked: bool) -> None:
        self._plugin = plugin
        self._task = task
        self._forked = forked
        self._pytest_main = pytest.main
        self._importing = ExitStack()
        self._collection_failed = self._collection_skipped = False
        plugin.file_of = lambda _: task["file"]
        plugin.imported_files = lambda: [] if self._collection_failed or self._collection_skipped else [task["file"]]

    def run(self) -> None:
        task = self._task
        if task["module"]:
            sys.exit(self._collect_and_run(["--noconftest", "--pyargs", task["module"]]))
        pytest.main = self._collect_and_run  # type: ignore[assignment]
        unittest.main = self._unittest_main  # type: ignore[assignment]
        if self._forked:  # nothing is frozen here: a test may drop one of its file's objects, or look for it
            self._importing.enter_context(reduced_gc())
            self._importing.enter_context(EnvironmentWatch(self._on_late_environment).watching())
        try:
            _run_as_main(task["file"])
        except unittest.SkipTest as skip:
            self._plugin.channel.send({"type": "skipped", "reason": str(skip)})

    def _collect_and_run(self, args: list[str], plugins: Any = None) -> Any:
        pytest.main = self._pytest_main  # a test that starts pytest itself gets the real one
        self._importing.close()
        status = self._pytest_main([*args, *self._task["options"]], [*(plugins or ()), self._plugin, self])
        self._plugin.channel.send({"type": "finished", "status": int(status)})
        return status

    def _unittest_main(self, *_: Any, **__: Any) -> NoReturn:
        sys.exit(self._collect_and_run([self._task["file"], "--use-main-module"]))

    def _on_late_environment(self) -> None:
        self._plugin.channel.send({"type": "late_environment"})
        os._exit(0)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        raised = (yield).excinfo
        if raised and isinstance(raised[1], SystemExit):  # pytest itself calls this an internal error
            self._plugin.channel.send(exit_problem(raised[1]))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_failed |= report.failed
        self._collection_skipped |= report.skipped
        if problem := report_problem(report):
            self._plugin.channel.send(problem)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if not self._collection_failed:
            self._plugin.run_tests(session, session.items)
        return True


def _run_as_main(file: str) -> None:
    """Runs a file as `python FILE` would. runpy would remove the module again before the exit handlers run."""
    path = os.path.abspath(file)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    # Without a loader, `inspect` finds no source for code that a test runs with exec(), and Dynamo traces it otherwise.
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins, __annotations__={})
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)
