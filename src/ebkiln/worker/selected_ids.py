"""Keeps only the tests that the user named by their ids."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pytest

from .suite_names import suite_name


def name_in_file(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2] or item.name


def select_by_id(
    items: Sequence[pytest.Item],
    only: Mapping[str, Sequence[str]],
    file_of: Callable[[Path], str],
    imported: Iterable[str],
) -> list[pytest.Item]:
    """Returns the items that `only` names, and all those of other suites.

    A name that matches none is an error, if its file has items or is among the `imported` ones.
    """
    selected = []
    tests: dict[str, list[str]] = {file: [] for file in imported}
    for item in items:
        file, test = file_of(item.path), name_in_file(item)
        tests.setdefault(file, []).append(test)
        names = only.get(suite_name(file))
        if names is None or any(_is_named(test, name) for name in names):
            selected.append(item)
    for file, found in tests.items():
        for name in only.get(suite_name(file), ()):
            if not any(_is_named(test, name) for test in found):
                nearest = "".join(f"; the nearest is {each}" for each in difflib.get_close_matches(name, found, 1))
                raise pytest.UsageError(f"{file} has no test named {name}{nearest}")
    return selected


def _is_named(test: str, name: str) -> bool:
    return test == name or test.startswith((f"{name}::", f"{name}["))
