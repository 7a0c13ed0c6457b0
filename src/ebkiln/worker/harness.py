"""The changes that ebkiln can make to a project's test harness, and which of them took effect in this process.

None may replace a comparison or a test's input. `--plain-harness` turns all of them off.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

# These names are stored in the journal and in result.json.
Change = Literal[
    "fork_server",
    "reduced_gc",
    "frozen_gc",
    "huge_pages",
    "stack_walk",
    "lazy_gpu_stacks",
    "memory_reservation",
    "psutil_memory",
    "private_network",
]

DESCRIPTIONS: dict[Change, str] = {
    "fork_server": "Workers were forked from a process that had already imported the slow modules.",
    "reduced_gc": "Garbage collection ran less often during imports.",
    "frozen_gc": "The fork server's objects were left out of garbage collection (gc.freeze).",
    "huge_pages": "In forked workers, glibc's malloc asked the kernel for transparent huge pages.",
    "stack_walk": "PyTorch's extract_test_fn walked the stack without reading source files.",
    "lazy_gpu_stacks": "The stack of a deferred GPU call was formatted only when it was read.",
    "memory_reservation": "PyTorch's check for free memory also reserved that memory with the runner.",
    "psutil_memory": "psutil.virtual_memory() returned the job's memory, not the machine's.",
    "private_network": "Distributed and serial suites ran in network namespaces of their own.",
}

_in_effect: list[Change] = []  # a forked worker inherits those of its fork server
_listeners: list[Callable[[Change], None]] = []


def record(change: Change) -> None:
    """Notes that a change has taken effect."""
    if change not in _in_effect:
        _in_effect.append(change)
        for listener in _listeners:
            listener(change)


def subscribe(listener: Callable[[Change], None]) -> None:
    """Calls `listener` for each change so far, and at once for each later one, because the worker may then crash."""
    _listeners.append(listener)
    for change in _in_effect:
        listener(change)
