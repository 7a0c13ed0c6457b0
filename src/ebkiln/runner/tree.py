"""A folder of tests, as it lies on the disk."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ebkiln.errors import InputError
from ebkiln.runner.pytest_settings import PytestSettings

_SOURCE_SUFFIXES = (".py", ".pyi", ".ini", ".toml", ".cfg", ".c", ".cpp", ".cu", ".h", ".expect")
# What tools and the tests themselves leave in a tree is no part of it.
_LEFTOVERS = {"__pycache__", "build", "dist", "node_modules", "site-packages", "dist-packages", "test-reports"}
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_IMPORT = re.compile(rb"\n[ \t]*(?:import|from)[ \t]+([A-Za-z_]\w*)")


class Tree:
    def __init__(self, root: Path) -> None:
        if root.is_file():
            raise InputError(f"{root} is a file; give its folder and then its name: {root.parent} {root.stem}")
        if not root.is_dir():
            raise InputError(f"There is no folder {root}; give a folder of test files.")
        self.root = root.resolve()
        self.unreadable: dict[str, str] = {}  # the folders that `sources` could not list, each with why

    @cached_property
    def sources(self) -> list[str]:
        """The source files, relative to the root."""
        found = []
        walked = [self.root]
        for folder, below, files in os.walk(self.root, onerror=self._note_unreadable, followlinks=True):
            paths = (Path(folder, name) for name in sorted(below))
            below[:] = [path.name for path in paths if not _is_leftover(path) and _leads_somewhere_new(path, walked)]
            relative = Path(folder).relative_to(self.root)
            found += [str(relative / name) for name in files if name.endswith(_SOURCE_SUFFIXES)]
        return sorted(found)

    @property
    def modules(self) -> list[str]:
        """Every Python file, named as a suite is."""
        return [file[:-3] for file in self.sources if file.endswith(".py")]

    def test_modules(self) -> list[str]:
        configured = [pattern.rpartition("/")[2] for pattern in self.settings.python_files]

        def holds_tests(file: str) -> bool:
            name = Path(file).name
            if any(fnmatchcase(name, pattern) for pattern in configured or _TEST_FILES):
                return True
            return not configured and name.startswith("test") and b"TestCase" in self.read(file)  # as unittest finds

        return [name for name in self.modules if holds_tests(f"{name}.py")]

    def read(self, file: str) -> bytes:
        """Empty for a file that cannot be read: the suite that needs it will say why."""
        try:
            return (self.root / file).read_bytes()
        except OSError:
            return b""

    @cached_property
    def imported(self) -> set[str]:
        """The top-level names that the tree's files import."""
        return {name.decode() for module in self.modules for name in _IMPORT.findall(b"\n" + self.read(f"{module}.py"))}

    @cached_property
    def settings(self) -> PytestSettings:
        return PytestSettings.of(self.root)

    def _note_unreadable(self, error: OSError) -> None:
        self.unreadable[error.filename] = error.strerror or str(error)


def _leads_somewhere_new(folder: Path, walked: list[Path]) -> bool:
    """Links are followed, as pytest does, but never to where the same tests would be found again."""
    if not os.path.islink(folder):
        return True
    target = folder.resolve()
    if any(target.is_relative_to(known) or known.is_relative_to(target) for known in walked):
        return False
    walked.append(target)
    return True


def _is_leftover(folder: Path) -> bool:
    name = folder.name
    if name.startswith(".") or name.endswith(".egg-info") or os.path.exists(folder / "pyvenv.cfg"):
        return True
    # A project may well keep its tests of building in tests/build/.
    return name in _LEFTOVERS and not any(folder.glob("test_*.py"))
