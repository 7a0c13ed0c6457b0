"""Reads the process tree and the memory of processes from /proc."""

from __future__ import annotations

import os
from collections import defaultdict

from .kernel_files import read_text

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


class ProcessTree:
    """A snapshot of every process's children."""

    def __init__(self, previous: ProcessTree | None = None) -> None:
        """With a `previous` snapshot, only new processes and orphans are read. A reused id has a new inode."""
        self._inodes: dict[int, int] = {
            int(entry.name): entry.inode() for entry in os.scandir("/proc") if entry.name.isdigit()
        }
        self._parents: dict[int, int] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        known = previous._parents if previous else {}
        lasting = {pid for pid, _ in self._inodes.items() & previous._inodes.items()} if previous else set()
        for pid in self._inodes:
            if pid in lasting and known.get(pid) in lasting:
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
