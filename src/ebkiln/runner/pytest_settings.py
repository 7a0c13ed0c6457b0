"""Which files a tree's own pytest settings call tests."""

from __future__ import annotations

import configparser
import glob
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomli

# In pytest's order of precedence, each with the section that makes it count.
_FILES = {
    "pytest.toml": ("pytest",),
    ".pytest.toml": ("pytest",),
    "pytest.ini": ("pytest",),
    ".pytest.ini": ("pytest",),
    "pyproject.toml": ("tool", "pytest"),
    "tox.ini": ("pytest",),
    "setup.cfg": ("tool:pytest",),
}


@dataclass(frozen=True)
class PytestSettings:
    root: Path
    python_files: tuple[str, ...] = ()
    norecursedirs: tuple[str, ...] = ()
    testpaths: tuple[Path, ...] = ()

    @classmethod
    def of(cls, root: Path) -> PytestSettings:
        """From the nearest file that has any. Those that cannot be read are pytest's to complain of."""
        for folder in (root, *root.parents):
            for name in _FILES:
                with suppress(OSError, ValueError, KeyError, TypeError, configparser.Error):
                    section = _section(folder / name)
                    # pytest heeds testpaths only if it is started beside the file, and only if some of them exist.
                    wanted = _words(section, "testpaths") if folder == root else ()
                    patterns = (str(Path(glob.escape(str(root)), pattern)) for pattern in wanted)
                    paths = tuple(Path(path) for pattern in patterns for path in glob.glob(pattern, recursive=True))
                    return cls(root, _words(section, "python_files"), _words(section, "norecursedirs"), paths)
        return cls(root)

    def reach(self, file: str) -> bool:
        """Whether a bare `pytest` in the root would come to this file."""
        path = self.root / file
        starts = [start for start in self.testpaths or (self.root,) if path.is_relative_to(start)]
        return any(
            not any(self._is_avoided(folder) for folder in path.parents if start in folder.parents) for start in starts
        )

    def _is_avoided(self, folder: Path) -> bool:
        return any(
            fnmatchcase(str(folder), str(Path("*", pattern))) if "/" in pattern else fnmatchcase(folder.name, pattern)
            for pattern in self.norecursedirs
        )


def _section(file: Path) -> Mapping[str, Any]:
    text = file.read_text(encoding="utf-8-sig")
    found: Any
    if file.suffix == ".toml":
        found = tomli.loads(text)
    else:
        found = configparser.ConfigParser(interpolation=None)
        found.read_string(text)
    for name in _FILES[file.name]:
        if name not in found and file.stem.lstrip(".") == "pytest":  # such a file counts even if it is empty
            return {}
        found = found[name]
    return dict(found.get("ini_options", found))


def _words(section: Mapping[str, Any], name: str) -> tuple[str, ...]:
    value = section.get(name, ())
    return tuple(shlex.split(value) if isinstance(value, str) else map(str, value))
