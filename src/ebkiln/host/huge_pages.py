"""Lets a process's malloc use transparent huge pages, which saves most of the page faults of large tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .kernel_files import read_number, read_rows, read_text

_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
_VARIABLE, _VALUE = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"  # read once, when a process starts
_LARGEST_PAGE = 2 << 20  # with Arm's 64 KiB pages, a huge one has 512 MiB, and each heap would grow in such steps
_TRIAL_BYTES = 64 << 20  # to free less would change the size from which glibc gives a block its own mapping


def huge_page_variables(env: Mapping[str, str], settings: Path = _SETTINGS) -> dict[str, str]:
    """Returns what to add to a new process's `env`: nothing if the kernel needs no request, or the user tunes glibc."""
    on_request = "[madvise]" in read_text(settings / "enabled")
    size = read_number(settings / "hpage_pmd_size")
    if _VARIABLE in env or not on_request or size is None or size > _LARGEST_PAGE:
        return {}
    return {_VARIABLE: _VALUE}


def remove_huge_page_variables() -> None:
    """Keeps the request from this process's children. A value that a wrapper of Python has set is left."""
    if os.environ.get(_VARIABLE) == _VALUE:
        del os.environ[_VARIABLE]


def malloc_asks_for_huge_pages() -> bool:
    """Whether it does in this process. An old glibc and other allocators ignore the variable."""
    block = bytes(_TRIAL_BYTES)  # never written, so it takes no memory
    asked = any(row[0] == "VmFlags:" and "hg" in row for row in read_rows(Path("/proc/self/smaps")))
    del block
    return asked
