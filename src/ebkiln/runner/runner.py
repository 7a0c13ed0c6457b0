"""The runner's entry point: finds a tree's suites, and runs them with a given Python into a run folder."""

from __future__ import annotations

import asyncio
import errno
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, replace
from pathlib import Path

from ebkiln import causes
from ebkiln.errors import MachineError
from ebkiln.host.cpus import usable_cpus
from ebkiln.host.description import describe_host
from ebkiln.host.gpus import Gpu, visible_gpus
from ebkiln.host.memory import Memory
from ebkiln.pytorch_timings import is_distributed
from ebkiln.results import events
from ebkiln.results.folder import RunFolder
from ebkiln.results.model import Selection, Stop, SuiteStatus, TestTarget
from ebkiln.results.observer import Observer
from ebkiln.runner.allocation import Allocation, Threads
from ebkiln.runner.context import RunContext
from ebkiln.runner.discovery.tree import TestTree
from ebkiln.runner.fingerprint import Fingerprints
from ebkiln.runner.interpreter import Interpreter
from ebkiln.runner.launcher import Launcher
from ebkiln.runner.memory import MemoryBudget, MemorySampler
from ebkiln.runner.node import allows_private_networks, find_capacity
from ebkiln.runner.pool import WorkerConfig, WorkerPool
from ebkiln.runner.profiles import choose_profile
from ebkiln.runner.profiles.base import SuiteList, SuiteSpec
from ebkiln.runner.scheduler import Scheduler
from ebkiln.runner.sequence import SequenceRunner
from ebkiln.runner.streaks import RunHopeless, RunStreak
from ebkiln.runner.timings import TimingCache
from ebkiln.worker.messages import WorkerSettings

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class Runner:
    fingerprints: Fingerprints  # set by `discover`

    def __init__(
        self,
        tree: TestTree,
        interpreter: Interpreter,
        jobs: int | None,
        timeout: float,
        plain: bool,
        scratch: Path,
        selection: Selection,
    ) -> None:
        self.tree = tree
        self.interpreter = interpreter
        self.profile = profile = choose_profile(tree)
        self._cores = jobs or usable_cpus()
        self._gpus = visible_gpus(interpreter.env)
        self._threads = Threads.choose(interpreter.env)
        env = {
            **interpreter.stage(scratch / "lib", psutil_shim=not plain),
            **profile.environment(scratch),
            **self._threads.env,
        }
        python = [interpreter.executable, *profile.python_flags]
        settings: WorkerSettings = {
            "profile": profile.worker_module,
            "plain_harness": plain,
            "argv": ["", *profile.main_arguments],
        }
        self._pool = WorkerPool(WorkerConfig(python, env, tree.root, scratch, timeout, settings, profile.huge_pages))
        self._budget = MemoryBudget(Memory.here(), profile.min_memory)
        self.launcher = Launcher(self._pool, profile, self._budget, selection)
        self.sequences = SequenceRunner(self._pool, profile, self.launcher)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        root: Path,
        python: str,
        env: Mapping[str, str],
        jobs: int | None,
        timeout: float,
        plain: bool,
        selection: Selection,
    ) -> AsyncIterator[Runner]:
        """Checks the tree and the Python. After the block, the fork servers and temporary files are gone.

        With `plain`, the project's test harness is not changed.
        """
        tree = TestTree(root)
        interpreter = Interpreter.probe(python, env)
        async with AsyncExitStack() as stack:
            try:
                scratch = Path(tempfile.mkdtemp(prefix="ebkiln-"))
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                runner = cls(tree, interpreter, jobs, timeout, plain, scratch, selection)
            except OSError as error:
                message = f"Cannot write temporary files ({error.strerror or error})"
                cause = causes.DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
                raise MachineError(message, "make room, or set TMPDIR", cause=cause) from error
            stack.callback(runner._pool.close)
            stack.push_async_callback(runner.launcher.close)
            yield runner

    async def discover(self) -> tuple[SuiteList, TestTarget]:
        """Returns the tree's suites and what they would test. The files are hashed while PyTorch is imported."""
        return await asyncio.gather(self.launcher.list_suites(), asyncio.to_thread(self._target))

    def expected_seconds(self, suites: Sequence[str], on_gpus: bool) -> dict[str, float]:
        """Returns the time that each suite keeps a core busy on another node."""
        profile, timings = self.profile, TimingCache(self.profile.name, on_gpus)
        gpus = (self._gpus or [Gpu("unidentified GPU", "CUDA_VISIBLE_DEVICES", "0")]) if on_gpus else []
        return {
            suite: (timings[suite].seconds or profile.known_seconds(suite, gpus) or profile.guess_seconds(suite))
            * profile.suite_spec(suite).ranks
            for suite in suites
        }

    async def run(
        self, folder: RunFolder, suites: Sequence[str], observer: Observer, independent: bool = False
    ) -> Stop | None:
        """Runs the tests of these suites that have no result yet. Returns why it stopped, if that became hopeless.

        If it is cancelled, it leaves no worker behind. With `independent`, no test relies on another.
        """
        host, launcher, budget = describe_host(self.interpreter.env), self.launcher, self._budget
        folder.record(events.host(asdict(host)))
        specs = [launcher.suite_spec(name, folder.run.invocation.split, independent) for name in suites]
        warnings = self._threads.warnings(self._cores)
        allocation = await asyncio.to_thread(self._allocate, specs, warnings.append)
        for warning in warnings:
            folder.record(events.warning(warning))
            logger.warning(warning)
        context = RunContext(folder, self.profile, self._pool, launcher, allocation, budget, observer, host.name)
        hopeless = ""
        if launcher.tree and launcher.tree.hopeless:  # the other files were not imported
            hopeless, problem_of = launcher.tree.hopeless, launcher.tree.problem_of
            specs = [spec for spec in specs if problem_of(spec.file)]
        stopped = await _schedule(context, specs)
        others = [spec for spec in specs if spec.ranks == 1]
        if stopped and len(others) < len(specs) and all(map(is_distributed, context.streak.suites)):
            # Those go first, and a broken network says nothing about the rest.
            stopped = await _schedule(replace(context, streak=RunStreak()), others) or stopped
        hopeless = stopped or hopeless
        for reason in sorted(self._pool.fork_blockers):
            folder.record(events.warning(f"Suites ran in fresh interpreters, which is slower: {reason}."))
        if not hopeless:
            return None
        folder.record(events.warning(f"The run was stopped early, because {hopeless}."))
        return Stop(hopeless)

    def _allocate(self, specs: Sequence[SuiteSpec], warn: Callable[[str], None]) -> Allocation:
        config, distributions = self._pool.config, self.interpreter.distributions
        capacity = find_capacity(config, self._cores, self._gpus, distributions, self.tree.imported, warn)
        wants_networks = any(spec.isolated for spec in specs) and not config.settings["plain_harness"]
        return Allocation(capacity, self._threads, wants_networks and allows_private_networks(config))

    def _target(self) -> TestTarget:
        located = Interpreter.probe(self.interpreter.executable, self.interpreter.env, self.tree.imported)
        self.fingerprints = Fingerprints.take(self.tree, located, self.profile.transient_files)
        return TestTarget(
            installation=self.fingerprints.installation_digest,
            tree=self.fingerprints.tree_digest,
            python=self.interpreter.version,
            pytorch=self.interpreter.version_of("torch"),
        )


async def _schedule(context: RunContext, specs: Sequence[SuiteSpec]) -> str:
    """Runs the suites and reports their progress. Returns the reason if it stopped because that became hopeless."""
    timings = TimingCache(context.profile.name, bool(context.allocation.capacity.gpus))
    scheduler, sampler = Scheduler(context, timings), MemorySampler(context.folder, context.host)
    task = asyncio.ensure_future(scheduler.run(specs))
    try:
        while not (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
            context.budget.sample()
            snapshot = scheduler.snapshot()
            sampler.add(snapshot.memory_used or 0)
            context.observer.on_progress(snapshot)
    finally:
        task.cancel()
        await asyncio.wait([task])
        for suite in context.folder.run.suites:  # also one that is still waiting for its last tries
            if suite.status is SuiteStatus.FAILED:
                timings.set_failed(suite.key.name, True)
        timings.save()
    try:
        task.result()
    except RunHopeless as error:
        return str(error)
    return ""
