"""The pytest plugin: lists the tests for the runner, then runs the ones that it is assigned, one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from time import monotonic  # bound now, since tests mock the clock
from typing import Any

import pytest

from . import gpu_context
from .channel import Channel
from .descriptors import redirect
from .harness import Change
from .messages import Assignment, Collected, Result
from .outcomes import ReportAggregator, normalize_subtests
from .parameters import parameter_hash, same_case
from .selected_ids import name_in_file, select_by_id
from .supervisor import Connection

# At the end of a session these write pytest's cache, which nothing would read, to a disk that may be full.
_CACHE_WRITERS = ("lfplugin", "nfplugin", "stepwiseplugin")
_FAILED = ("failed", "error")


class Plugin:
    def __init__(self, channel: Channel, captured: Sequence[int], only: Mapping[str, Sequence[str]]) -> None:
        self.channel = channel
        self.file_of: Callable[[Path], str] = str  # set by the session
        self.imported_files: Callable[[], list[str]] = list  # the same; those that neither failed nor skipped
        self._captured = captured
        self._only = only
        self._reports = ReportAggregator()
        self._scope = ""  # that the running test's teardown leaves
        self._sticky_error = False

    def reconnect(self, connection: Connection, config: pytest.Config) -> None:
        """Connects a worker that was forked from the collection to the runner."""
        for descriptor in self._captured:
            os.close(descriptor)
        self.channel, self._captured = Channel(connection.channel), connection.captured
        self._move_capture(config)

    def reserve(self, size: int) -> bool:
        """Asks the runner for this many bytes of memory until the test ends. Returns whether they were granted."""
        if self.channel.forked:
            return True
        answer = self.channel.request({"type": "reserve", "size": size})
        assert answer["type"] == "reserved"
        return answer["granted"]

    def report_harness_change(self, change: Change) -> None:
        if not self.channel.forked:
            self.channel.send({"type": "harness", "change": change})

    def test_id(self, item: pytest.Item) -> str:
        return f"{self.file_of(item.path)}::{name_in_file(item)}"

    def run_tests(self, session: pytest.Session, items: Sequence[pytest.Item]) -> None:
        """Offers the items to the runner, and runs those that it assigns."""
        serial = [index for index, item in enumerate(items) if item.get_closest_marker("serial")]
        tests = [self.test_id(item) for item in items]
        assignment = self._request_assignment({"type": "collected", "tests": tests, "serial": serial})
        failed_before, any_failed = session.testsfailed, False
        while assignment["test"] is not None:
            item = items[assignment["test"]]
            case = same_case(item, assignment["parameters"], items)
            # pytest has to know the next test, to keep the fixtures that the two share.
            following = None if assignment["next_test"] is None else items[assignment["next_test"]]
            # A test that changes its parameters can look like another case, so both must pass.
            results = [self._run_test(item, case)] if case is not item else []
            results.insert(0, self._run_test(case, following))
            result = next((each for each in results if each["outcome"] in _FAILED), results[0])
            any_failed |= result["outcome"] in _FAILED
            assignment = self._request_assignment(result)
        # A hook or fixture can fail the session itself. pytest's own loop, which this one replaces, acts on that.
        stop, counted = session.shouldfail or session.shouldstop, session.testsfailed > failed_before
        self.end_tests(session)
        if (stop or counted) and not any_failed:
            raise session.Failed(stop or "a hook or fixture has added to session.testsfailed")

    def end_tests(self, session: pytest.Session) -> None:
        """The runner has the failures already. From here, a status other than 0 is a plugin's or a hook's own."""
        session.testsfailed, config = 0, session.config
        config.option.tbstyle, config.option.disable_warnings = "no", True
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal:
            terminal.reportchars = ""
        for plugin in filter(None, map(config.pluginmanager.get_plugin, _CACHE_WRITERS)):
            config.pluginmanager.unregister(plugin)

    def _run_test(self, item: pytest.Item, following: pytest.Item | None) -> Result:
        self._reports, self._scope, self._sticky_error = ReportAggregator(), "", False
        normalize_subtests(item)
        started = monotonic()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        self._exit_if_forked()
        gpu_error = gpu_context.pending_error()
        result = self._reports.result(monotonic() - started)
        if gpu_error and result["outcome"] in ("passed", "flaky", "skipped"):  # pytest would fail the next test for it
            result["outcome"], result["detail"] = "failed", gpu_error
        result["gpu_broken"] = bool(gpu_error) or self._sticky_error
        if self._reports.teardown_failed:
            result["scope"] = self._scope
        if result["outcome"] in _FAILED:
            result["parameters"] = parameter_hash(item)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self._move_capture(early_config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, None, None]:
        if hasattr(config.option, "numprocesses"):  # the tree's own settings may turn xdist on
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._only:
            items[:] = select_by_id(items, self._only, self.file_of, self.imported_files())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, None, None]:
        kept = nextitem.listchain() if nextitem else []
        left = [node for node in item.listchain()[:-1] if node not in kept]
        if left and not self.channel.forked:
            inner = left[0].nodeid.partition("::")[2]
            self._scope = f"{self.file_of(item.path)}::{inner}{'::' if inner else ''}"
            self.channel.send({"type": "scope_teardown", "scope": self._scope})
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        yield  # which gives a unittest's error to `call`
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            self._sticky_error |= gpu_context.is_sticky_error(call.excinfo.exconly())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._exit_if_forked(failed=report.failed)
        self._reports.add(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """Prints nothing, since the runner writes each result to the log. A tree's hooks may read the categories."""
        outcome = yield
        outcome.force_result(((outcome.get_result() or [""])[0], "", ""))

    def _move_capture(self, config: pytest.Config) -> None:
        """Makes pytest capture into the supervisor's files, which are this worker's alone and outlive a crash."""
        capture = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
        for stream, descriptor in zip(("out", "err"), self._captured):
            os.set_inheritable(descriptor, False)
            held = getattr(capture, stream, None)
            if hasattr(held, "targetfd"):
                redirect(held.tmpfile.fileno(), descriptor)  # type: ignore[union-attr]

    def _request_assignment(self, message: Collected | Result) -> Assignment:
        answer = self.channel.request(message)
        assert answer["type"] == "assignment"
        return answer

    def _exit_if_forked(self, failed: bool = False) -> None:
        """Ends a test's forked copy that has returned too. It must not tear down fixtures or run other tests."""
        if self.channel.forked:
            os._exit(int(failed))
