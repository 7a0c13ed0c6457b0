"""The Python under test, and the folder from which it imports the worker."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from ebkiln import process
from ebkiln.errors import InputError
from ebkiln.text import last_line

_PACKAGE = Path(__file__).parent.parent
# For a Python without pytest. These are linked together, so that their versions match.
_PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig")
# Each of these is linked only if it is missing.
_PYTEST_DEPENDENCIES = ("packaging", "pygments", "exceptiongroup", "tomli", "typing_extensions")
_PROBE_SECONDS = 300  # a cold Python on a busy Lustre
# Tests also start the system's tools, and on RHEL 8 those run on Python 3.6.
_SITECUSTOMIZE = """\
import sys
if sys.version_info >= (3, 9):
    from _ebkiln.worker.psutil_shim import start
    start()
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    env: Mapping[str, str]
    version: str
    distributions: Sequence[str]  # the names of the .dist-info folders
    modules: Mapping[str, Sequence[str]]  # the paths of the modules that `probe` was asked to find
    packages: Mapping[str, str] = field(default_factory=dict)  # the version that an import gets, by canonical name

    @classmethod
    def probe(cls, python: str, env: Mapping[str, str], names: Iterable[str] = ()) -> Interpreter:
        """Runs the Python to learn its version, its packages and where the modules in `names` are."""
        found = shutil.which(python, path=env.get("PATH"))
        if found is None:
            raise InputError(f"There is no Python at {python}", "give --python an executable, or use --module")
        executable = os.path.abspath(found)  # not resolved: a virtual environment is known by its link
        request = json.dumps([*names, "pytest", *_PYTEST_DEPENDENCIES]).encode()
        command = [executable, str(_PACKAGE / "worker/probe.py")]
        try:
            answer = process.run(command, input=request, env=env, timeout=_PROBE_SECONDS)
        except process.ProgramError as error:
            raise InputError(error.message, "check the installation") from error
        try:
            facts = json.loads(answer.stdout_bytes.rpartition(b"\n")[2])
            version = ".".join(map(str, facts["version"]))
        except (ValueError, KeyError, TypeError) as error:
            reason = last_line(answer.stderr) or "no answer"
            raise InputError(f"{executable} does not work as a Python ({reason})", "check the installation") from error
        if "modules" not in facts:
            raise InputError(f"{executable} is Python {version}", "the tests need 3.9 or later")
        # Relative entries would mean something else in the tree, where the workers run.
        paths = [os.path.abspath(path) for path in env.get("PYTHONPATH", "").split(os.pathsep) if path]
        env = {**env, "PYTHONPATH": os.pathsep.join(paths)}
        return cls(
            executable,
            env,
            version,
            sorted(set(facts["distributions"])),
            facts["modules"],
            _versions(facts["distributions"]),
        )

    def version_of(self, distribution: str) -> str | None:
        for folder in self.distributions:
            name, _, rest = folder.rpartition(".")[0].partition("-")
            if name == distribution and rest:
                return rest.partition("-")[0]
        return None

    def stage(self, folder: Path, psutil_shim: bool = True) -> dict[str, str]:
        """Fills `folder` with the worker and, if it is missing, pytest. Returns the environment that finds them.

        Nothing else of ebkiln's own site-packages can be reached from there.
        """
        for part in ("worker", "host"):  # with the files' times, or their bytecode would be out of date
            shutil.copytree(_PACKAGE / part, folder / "_ebkiln" / part)
        for subfolder, _, _ in os.walk(folder):
            os.chmod(subfolder, 0o755)  # copies of a read-only installation's folders could not be removed
        (folder / "_ebkiln/__init__.py").touch()
        if psutil_shim:
            (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        if "pytest" not in self.modules:
            for name in (*_PYTEST, *(name for name in _PYTEST_DEPENDENCIES if name not in self.modules)):
                _link_package(name, folder)
        return {**self.env, "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), self.env["PYTHONPATH"]]))}


def _versions(folders: Sequence[str]) -> dict[str, str]:
    """Reads the names of .dist-info folders. Of two versions of a package, the first hides the other."""
    parts = (folder.rpartition(".")[0].split("-") for folder in reversed(folders))
    return dict(sorted({str(canonicalize_name(each[0])): each[1] for each in parts if len(each) > 1}.items()))


def _link_package(name: str, folder: Path) -> None:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise InputError(f"Neither the Python under test nor ebkiln's has {name}", "install ebkiln again with pip")
    source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    if name == "tomli":  # its compiled modules need a library that is beside the package
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("*.so"), copy_function=shutil.copyfile)
        (folder / name).chmod(0o755)
    else:
        (folder / source.name).symlink_to(source)
