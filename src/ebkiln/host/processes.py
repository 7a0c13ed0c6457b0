"""Reads the process tree and the memory of processes from /proc."""

from __future__ import annotations

import os
from collections import defaultdict

from .kernel_files import read_text

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


class ProcessTree:
    """A snapshot of every process's children."""

    def __init__(self, previous: ProcessTree | None = None) -> None:
        """With a `previous` snapshot, only new processes and orphans are read.

        An id that was reused in between is then misplaced, so such a tree is for measuring, and never for signals.
        """
        self._parents: dict[int, int] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        known = previous._parents if previous else {}
        pids = set(map(int, filter(str.isdigit, os.listdir("/proc"))))
        for pid in sorted(pids):
            if known.get(pid) in pids:
                parent = known[pid]
            elif fields := _stat(pid):
                parent = int(fields[1])
            else:
                continue
            self._parents[pid] = parent
            self._children[parent].append(pid)

    def children(self, pid: int) -> list[int]:
        return list(self._children.get(pid, ()))

    def descendants(self, pid: int) -> list[int]:
        found = self.children(pid)
        for parent in found:  # the list grows during the loop
            found.extend(self._children.get(parent, ()))
        return found


def held_memory(pid: int) -> int:
    """Returns the resident bytes that no file backs, which the kernel cannot drop; 0 if the process has ended."""
    pages = read_text(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * _PAGE_SIZE if pages else 0


def start_ticks(pid: int) -> int | None:
    """Returns when a process started, or None if it has ended. A later process with the same id has another time."""
    fields = _stat(pid)
    return int(fields[19]) if fields and fields[0] != "Z" else None


def _stat(pid: int) -> list[str]:
    """Returns the fields after the process's name, which may contain any character."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
