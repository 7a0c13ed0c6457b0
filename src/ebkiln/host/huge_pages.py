"""Lets a process's malloc use transparent huge pages, which saves most of the page faults of large tensors."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from pathlib import Path

from .kernel_files import read_number, read_text

_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
_VARIABLE = "GLIBC_TUNABLES"
_LARGEST_PAGE = 2 << 20  # with Arm's 64 KiB pages, a huge one has 512 MiB, and each heap would grow in such steps
_FIRST_GLIBC = (2, 35)


def huge_page_variables(env: Mapping[str, str], settings: Path = _SETTINGS) -> dict[str, str]:
    """Returns what to add to a new process's `env`: nothing if the kernel needs no request, or the user tunes glibc."""
    on_request = "[madvise]" in read_text(settings / "enabled")
    size = read_number(settings / "hpage_pmd_size")
    if _VARIABLE in env or not on_request or size is None or size > _LARGEST_PAGE:
        return {}
    return {_VARIABLE: "glibc.malloc.hugetlb=1"}


def remove_huge_page_variables() -> bool:
    """Hides them from this process's code and children. Returns whether its glibc has acted on them at start-up."""
    del os.environ[_VARIABLE]
    library, version = platform.libc_ver()
    return library == "glibc" and tuple(map(int, version.split(".")[:2])) >= _FIRST_GLIBC
