"""Starts workers: forked from a server that has done their imports where that is safe, or as fresh interpreters."""

from __future__ import annotations

import asyncio
import json
import logging
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ebkiln import process
from ebkiln.errors import MachineError
from ebkiln.host.huge_pages import huge_page_variables
from ebkiln.runner.worker_handle import WorkerHandle
from ebkiln.worker.messages import Sandbox, ServerReady, ServerSettings, Task, WorkerSettings

logger = logging.getLogger(__name__)

# `python -c` puts the current folder first on the path, where the tree's files would hide real modules.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); from _ebkiln.worker.{} import main; main()"
_IDLE_SERVERS = 4  # each holds as much memory as an imported PyTorch
_IMPORT_MARGIN = 3  # a short timeout is meant for tests, and must not fail a retry on importing PyTorch
_MIN_STARTUP_TIMEOUT = 300.0  # seconds for work outside any test, however short the tests' timeout is

EnvChanges = Mapping[str, "str | None"]  # None removes a variable


@dataclass(frozen=True)
class WorkerConfig:
    """What all of a run's workers have in common."""

    python: Sequence[str]  # the executable and its flags
    env: EnvChanges
    cwd: Path
    scratch: Path
    timeout: float
    settings: WorkerSettings
    huge_pages: bool  # whether forked workers ask for huge pages

    @property
    def startup_timeout(self) -> float:
        return max(self.timeout, _MIN_STARTUP_TIMEOUT)

    def collection_timeout(self, file: str) -> float:
        """Returns the time for one file of a tree. A short timeout is not meant for plugins or torch, which are ""."""
        return self.timeout if file else self.startup_timeout

    def environment(self, changes: EnvChanges) -> dict[str, str]:
        return {name: value for name, value in {**self.env, **changes}.items() if value is not None}

    def command(self, module: str, settings: WorkerSettings) -> list[str]:
        """Returns the command that runs `main` of a module in worker/."""
        return [*self.python, "-u", "-c", _BOOT.format(module), json.dumps(settings)]


class WorkerPool:
    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.fork_blockers: set[str] = set()  # why some workers could not be forked
        self._import_seconds = 0
        self._servers: dict[object, _ForkServer] = {}  # the least recently used first

    @asynccontextmanager
    async def worker(
        self,
        task: Task,
        preload: tuple[str, ...],
        env: EnvChanges | None = None,
        on_output: Callable[[bytes], None] | None = None,
        wrapper: Sequence[str] = (),
        sandbox: Sandbox | None = None,
    ) -> AsyncIterator[WorkerHandle]:
        """Starts a worker on a task, and kills it after the block. With no `preload` it is a fresh interpreter."""
        if self.config.settings["plain_harness"]:
            preload = ()
        for _ in range(3):  # a server can be killed like any other process
            async with AsyncExitStack() as using:
                server = await using.enter_async_context(self._server(preload, env or {}))
                fresh = not preload or bool(server.fork_blocker)
                if server.fork_blocker:  # a fresh interpreter needs a supervisor too
                    self.fork_blockers.add(server.fork_blocker)
                    server = await using.enter_async_context(self._server((), env or {}))
                command = [*wrapper, *self.config.command("main", self.config.settings)] if fresh else None
                if command:
                    process.log_command(command)
                starting = self.worker_from(server.control, task, on_output, command, sandbox)
                if worker := await using.enter_async_context(starting):
                    yield worker
                    return
            server.close()
        raise MachineError(f"{self.config.python[0]} dies before it can run a test", "check it and the job's limits")

    @asynccontextmanager
    async def worker_from(
        self,
        server: socket.socket,
        task: Task,
        on_output: Callable[[bytes], None] | None,
        command: Sequence[str] | None = None,
        sandbox: Sandbox | None = None,
    ) -> AsyncIterator[WorkerHandle | None]:
        """Has this server start a worker, by forking or with `command`. Yields None if the server is gone."""
        worker = WorkerHandle(on_output, self._import_seconds if command else 0)
        try:
            if await worker.start(server, command, sandbox):
                logger.debug("%s worker: %s", "Fresh" if command else "Forked", json.dumps(task))
                worker.set_timeout(self.config.startup_timeout)
                worker.send(task)
                yield worker
            else:
                yield None
        finally:
            await worker.close()

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    @asynccontextmanager
    async def _server(self, preload: tuple[str, ...], env: EnvChanges) -> AsyncIterator[_ForkServer]:
        """Keeps a server alive within the block. Of the others, only the most recently used ones stay."""
        key = (preload, frozenset(env.items()))
        server = self._servers.pop(key, None)
        if server is None or server.closed:
            server = _ForkServer(self.config, preload, env)
        self._servers[key] = server
        server.users += 1
        try:
            for idle in [key for key, other in self._servers.items() if not other.users][:-_IDLE_SERVERS]:
                self._servers.pop(idle).close()
            seconds = await asyncio.shield(server.ready)
            self._import_seconds = max(self._import_seconds, int(_IMPORT_MARGIN * seconds))
            yield server
        finally:
            server.users -= 1


class _ForkServer:
    def __init__(self, config: WorkerConfig, preload: Sequence[str], env: EnvChanges) -> None:
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.fork_blocker = ""
        self.closed = False
        self.users = 0
        environment = config.environment(env)
        huge_pages = huge_page_variables(environment) if config.huge_pages and preload else {}
        settings: ServerSettings = {
            **config.settings,
            "control": theirs.fileno(),
            "preload": preload,
            "scratch": str(config.scratch),
            "huge_pages": bool(huge_pages),
        }
        with theirs:
            self._process = process.start(
                config.command("forkserver", settings),
                env={**environment, **huge_pages},
                cwd=config.cwd,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # only the runner acts on Ctrl-C
            )
        self.ready = asyncio.ensure_future(self._wait_for_imports(config.startup_timeout))

    async def _wait_for_imports(self, timeout: float) -> float:
        """Returns the seconds that the imports took, or 0 if they did not finish."""
        started = time.monotonic()
        self.control.setblocking(False)
        try:
            answer = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(self.control, 4096), timeout)
            ready: ServerReady = json.loads(answer)
        except (asyncio.TimeoutError, OSError, ValueError):
            self.fork_blocker = "the imports did not finish"
            self._process.kill()
            return 0.0
        self.fork_blocker = ready["fork_blocker"]
        return time.monotonic() - started

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if not self.ready.done():
            self.ready.cancel()
            asyncio.get_running_loop().remove_reader(self.control)
        self._process.kill()  # its supervisors are connected to the runner, and do not need it
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self.control.close()
