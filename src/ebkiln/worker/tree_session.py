"""A pytest session on an ordinary tree. It collects as a plain call would, and then runs one suite or forks workers."""

from __future__ import annotations

import os
import random
import socket
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from . import harness
from .cleanup import Cleanup
from .collection import WHOLE_TREE, Collection
from .end_hooks import own_end_hooks
from .environment_watch import EnvironmentWatch
from .forking import fork_blocker, serve
from .messages import CollectedFile, CollectTree, RunSuite
from .pytest_plugin import Plugin
from .supervisor import OOM_SCORE
from .unittest_support import UnittestSupport


class TreeSession:
    def __init__(
        self, plugin: Plugin, task: RunSuite | CollectTree, start_suite: Callable[[str], None], watch_torch: bool
    ) -> None:
        self._plugin = plugin
        self._task = task
        self._start_suite = start_suite
        self._watch_torch = watch_torch
        self._collection = Collection(task["plan"], self._on_file)
        self._file = WHOLE_TREE  # the one that is being collected
        self._late_environment: set[str] = set()
        self._watch = EnvironmentWatch(self._on_late_environment, self._importing_torch)
        self._cleanup = Cleanup(lambda: self._file)
        self._importing = ExitStack()
        self._collected = False
        self._preloaded = "torch" in sys.modules
        plugin.file_of, plugin.imported_files = self._collection.name, self._collection.imported_files

    def run(self) -> int:
        """Returns pytest's exit status."""
        sys.path.append(os.getcwd())  # last, so that a source folder never hides what is installed
        sys.argv[0] = sys.argv[0] or str(Path(pytest.__file__).with_name("__main__.py"))
        self._importing.enter_context(self._cleanup.watching())
        if self._watch_torch:
            self._importing.enter_context(self._watch.watching())
        arguments = [*self._task["options"], *self._task["plan"]["paths"]]
        status = int(pytest.main(arguments, [self, self._plugin, self._collection, UnittestSupport()]))
        # An option is unknown if its conftest.py has failed.
        if not self._collected and self._collection.problems and not self._collection.bad_selection:
            self._plugin.channel.send(next(iter(self._collection.problems.values())))
        self._plugin.channel.send({"type": "finished", "status": status})
        return status

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Refuses paths among the user's options if suites are named too, since only those suites would run."""
        if self._task["type"] == "collect_tree" and self._task["plan"]["suites"] and not session.config.option.pyargs:
            # Only pytest's parser can tell a path from an option's value.
            paths = session.config._parser.parse_known_args(list(self._task["options"])).file_or_dir
            if paths:
                raise pytest.UsageError(f"{paths[0]} comes after --, but other tests before it: name all before --")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, None, None]:
        yield
        self._importing.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._collected = True
        files: dict[str, list[pytest.Item]] = {file: [] for file in self._collection.files}
        for item in session.items:
            files.setdefault(self._collection.name(item.path), []).append(item)
        file = self._task["file"] if self._task["type"] == "run_suite" else self._serve(session, files, self._task)
        if file:
            self._cleanup.keep_handlers_of(file)
        problem = self._collection.problem_of(file)
        if problem and (problem["type"] == "collection_failed" or not files.get(file)):
            self._plugin.channel.send(problem)
            self._plugin.end_tests(session)
        else:
            self._plugin.run_tests(session, files.get(file, []) if file else session.items)
        return True

    def _serve(self, session: pytest.Session, files: dict[str, list[pytest.Item]], task: CollectTree) -> str:
        """Reports the collection and forks workers from it. Returns only in a worker, with the file to run."""
        hooks = own_end_hooks(session.config)
        blocker = self._cleanup.fork_blocker(hooks) or fork_blocker()
        channel = self._plugin.channel
        channel.send(
            {
                "type": "tree_collected",
                "files": {file: self._describe(file, items) for file, items in files.items()},
                "left_out": sorted(self._collection.left_out),
                "problems": self._collection.problems,
                "fork_blocker": blocker,
                "has_gate": any(hook.sets_exit_status for hook in hooks),
            }
        )
        if blocker:  # the session ends as usual, so that its hooks stop what they started
            self._cleanup.keep_handlers_of(WHOLE_TREE)
            pytest.exit("collected", 0)
        with suppress(OSError):  # as for a fork server: it is the workers that should be killed for memory
            OOM_SCORE.write_text(Path(f"/proc/{os.getppid()}/oom_score_adj").read_text())
        self._cleanup.before_forking()
        seeded = random.getstate()  # Python seeds it again at a fork
        control = socket.socket(fileno=channel.descriptor)
        control.setblocking(True)  # the tree may have set a default timeout
        connection = serve(control, task["scratch"])
        if connection is None:
            self._cleanup.after_last_worker()
            os._exit(0)
        random.setstate(seeded)
        self._plugin.reconnect(connection, session.config)
        suite = self._plugin.channel.receive()
        assert suite["type"] == "run_suite"
        harness.record("fork_server")
        self._cleanup.after_forking(suite["file"])
        self._start_suite(suite["file"])
        return suite["file"]

    def _describe(self, file: str, items: list[pytest.Item]) -> CollectedFile:
        return {
            "tests": [self._plugin.test_id(item) for item in items],
            "conftest": self._collection.files.get(file, ""),
            "late_environment": file in self._late_environment,
        }

    def _on_file(self, file: str) -> None:
        if self._collected or self._plugin.channel.forked:
            return
        self._file = file
        if not self._preloaded:
            self._watch.start_file()
        self._plugin.channel.request({"type": "reset_output"})
        self._plugin.channel.send({"type": "collecting", "file": file, "importer": ""})

    @contextmanager
    def _importing_torch(self) -> Iterator[None]:
        """Keeps this import out of the file's timeout, which may be too short for it."""
        channel = self._plugin.channel
        if channel.forked:
            yield
            return
        channel.send({"type": "collecting", "file": "", "importer": self._file})
        try:
            yield
        finally:
            channel.send({"type": "collecting", "file": self._file, "importer": ""})

    def _on_late_environment(self) -> None:
        if self._preloaded:
            self._plugin.channel.send({"type": "late_environment"})
            os._exit(0)
        self._late_environment.add(self._file)
