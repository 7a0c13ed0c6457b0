"""Keeps the workers within the job's memory: decides when one may start, and when a large test may run."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ebkiln.host.memory import Memory
from ebkiln.host.processes import ProcessTree, held_memory
from ebkiln.results import events
from ebkiln.results.folder import RunFolder
from ebkiln.runner import clock

# With this much free for each worker, they start without waiting until the first one has been measured.
_AMPLE = 2 << 30
_SETTLING_SECONDS = 1.0


@dataclass(eq=False)
class WorkerMemory:
    """One worker's use of memory, in bytes."""

    expected: int
    supervisor: int = 0  # its pid, once the worker has started
    held: int = 0
    peak: int = 0
    reserved: int = 0  # for its current test
    testing_since: float | None = None

    @property
    def expected_growth(self) -> int:
        return max(self.reserved, max(self.expected, self.peak) - self.held)


@dataclass(frozen=True)
class Reservation:
    """The answer to a test that asks for `size` bytes."""

    size: int
    granted: bool
    free_alone: int  # what the test could have if no other worker ran


class MemoryBudget:
    """Tracks the workers. `previous_peak` is what a suite's largest worker needed in an earlier run, or 0."""

    def __init__(self, memory: Memory, min_per_worker: int) -> None:
        self.memory = memory
        self._min_per_worker = min_per_worker
        self._workers: list[WorkerMemory] = []
        self._peaks: list[int] = []  # of the workers that have ended
        self._kills_explained = memory.oom_kills()
        self._next_sample = 0.0
        self._processes: ProcessTree | None = None

    def estimate(self, previous_peak: int, processes: int = 1) -> int:
        """Returns what a new worker will need: what its suite needed before, or else what the others need."""
        usual = statistics.median_high(self._peaks) if self._peaks else 0
        # Among a few workers this is the largest. Among many, one large suite must not leave cores idle.
        running = sorted(worker.peak for worker in self._workers) or [0]
        return previous_peak or max(self._min_per_worker * processes, usual, running[len(running) * 3 // 4])

    def admits(self, previous_peak: int, processes: int = 1) -> bool:
        """Whether there is room for another worker."""
        if not self._workers:
            return True
        free = self.memory.headroom()
        if not previous_peak and not self._has_measured() and free < _AMPLE * (len(self._workers) + 1):
            return False
        growth = sum(worker.expected_growth for worker in self._workers)
        return free - growth >= self.estimate(previous_peak, processes)

    @contextmanager
    def track(self, previous_peak: int) -> Iterator[WorkerMemory]:
        """Counts a new worker against the budget within the block."""
        worker = WorkerMemory(self.estimate(previous_peak))
        self._workers.append(worker)
        try:
            yield worker
        finally:
            self._workers.remove(worker)
            self._peaks.append(worker.peak)

    def reserve(self, worker: WorkerMemory, size: int) -> Reservation:
        """Reserves memory for the worker's current test, if that much is free."""
        self.sample(force=True)
        others = [other for other in self._workers if other is not worker]
        free = self.memory.headroom()
        granted = size <= free - sum(other.reserved for other in others)
        if granted:
            worker.reserved = max(worker.reserved, size)
        return Reservation(size, granted, min(self.memory.limit(), free + sum(other.held for other in others)))

    def claim_kill(self, kills_before: int) -> bool:
        """Claims an OOM kill that came after `kills_before` and is not claimed yet. Returns whether there was one."""
        self._kills_explained = max(self._kills_explained, kills_before)
        if self.memory.oom_kills() <= self._kills_explained:
            return False
        self._kills_explained += 1
        return True

    def sample(self, force: bool = False) -> None:
        """Measures each worker's processes, if that is due."""
        started = time.monotonic()
        if started < self._next_sample and not force:
            return
        cpu_before = time.thread_time()
        self._processes = tree = ProcessTree(self._processes)
        for worker in self._workers:
            if worker.supervisor:
                worker.held = sum(map(held_memory, tree.descendants(worker.supervisor)))
                worker.peak = max(worker.peak, worker.held)
        # A large node has thousands of processes. On a busy one, wall time would leave gaps that hide a peak.
        self._next_sample = started + 50 * (time.thread_time() - cpu_before)

    def _has_measured(self) -> bool:
        if self._peaks:
            return True
        settled = clock.now() - _SETTLING_SECONDS
        return any(worker.testing_since and worker.testing_since < settled for worker in self._workers)


class MemorySampler:
    """Records the job's peak in each interval, for the timeline. The intervals grow: two days take 3,000 samples."""

    def __init__(self, folder: RunFolder, host: str) -> None:
        self._folder = folder
        self._host = host
        self._started = self._due = time.monotonic()
        self._peak = 0

    def add(self, used: int) -> None:
        self._peak = max(self._peak, used)
        now = time.monotonic()
        if now >= self._due:
            self._folder.record(events.memory(self._peak, self._host))
            self._peak, self._due = 0, now + max(1.0, (now - self._started) / 400)
