"""The base of all profiles, which is also the profile of an ordinary pytest or unittest tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ebkiln.host.gpus import Gpu
from ebkiln.results.model import SuiteKey
from ebkiln.runner.discovery.tree import TestTree
from ebkiln.runner.gpu_needs import GpuNeeds
from ebkiln.runner.pool import WorkerPool
from ebkiln.runner.ports import fixed_ports
from ebkiln.runner.profiles.dials import COMMON_DIALS, Dial


@dataclass(frozen=True)
class SuiteSpec:
    """How one suite is run."""

    key: SuiteKey
    file: str
    preload: tuple[str, ...] = ("pytest",)  # what its fork server imports; empty for a fresh interpreter
    from_collection: bool = False  # its workers start from pytest's collection of the whole tree, not from `preload`
    as_main: bool = False  # run the file, and let it call pytest
    module: str | None = None  # a module in worker/ that holds the tests in place of the file
    isolated: bool = False  # each worker gets its own temporary folder, and its own network if the node allows that
    ranks: int = 1  # the processes that one of its tests keeps busy
    ports: frozenset[int] = frozenset()  # that its tests listen on
    gpu_memory: int = 10 << 30  # PyTorch's CI runs two workers on a GPU of 24 GB
    divisible: bool = True  # several workers may share its tests
    independent: bool = False  # its tests are known not to rely on the ones before them
    process_per_test: bool = False
    handled: bool = False  # a custom handler in the tree decides what is run
    env: Mapping[str, str | None] = field(default_factory=dict)  # None removes a variable


@dataclass(frozen=True)
class SuiteList:
    default: Sequence[str]  # run when no suite is named
    others: Sequence[str]  # listed by the tree, but run only if named
    files: Sequence[str]  # any other Python file: run only if named exactly
    modules: Sequence[str] = ()  # every Python file: it may be excluded, whether or not it would run


class Profile:
    worker_module: str | None = None  # the subpackage of worker/ with the half that runs beside the tests
    python_flags: tuple[str, ...] = ()
    main_arguments: tuple[str, ...] = ()  # for a file that is run as __main__
    pytest_options: tuple[str, ...] = ()
    min_memory = 64 << 20  # of a worker, until one has been measured
    huge_pages = False  # for forked workers: large allocations get faster, but may hold more memory
    dials: tuple[Dial, ...] = COMMON_DIALS  # the settings that triage tries
    transient_files: tuple[str, ...] = ()  # source files that the tests create and remove

    def __init__(self, tree: TestTree) -> None:
        self.tree = tree
        self.gpu_needs = GpuNeeds(tree)

    @classmethod
    def matches(cls, tree: TestTree) -> bool:
        return True

    @property
    def name(self) -> str:
        """The tree's name in the timing cache."""
        return "/".join(self.tree.root.parts[-2:])

    def environment(self, scratch: Path) -> dict[str, str | None]:
        """Returns the changes to every worker's environment. None removes a variable."""
        return {}

    async def list_suites(self, pool: WorkerPool) -> SuiteList | None:
        """Returns the project's own list of suites, or None if pytest's collection decides."""
        return None

    def suite_spec(self, name: str) -> SuiteSpec:
        return SuiteSpec(SuiteKey(name), f"{name}.py", ports=fixed_ports(self.tree.read(f"{name}.py")))

    def private_folders(self, folder: str, spec: SuiteSpec) -> dict[str, str]:
        """Returns the variables that make a worker of an isolated suite write into this empty folder."""
        return {"TMPDIR": folder}

    def known_seconds(self, name: str, gpus: Sequence[Gpu]) -> float:
        """Returns the suite's time in the project's own CI, or 0."""
        return 0.0

    def guess_seconds(self, name: str) -> float:
        """Guesses the time of a suite that has never run here. Only the order of the guesses matters."""
        return 1 + len(self.tree.read(f"{name}.py")) / 2000

    def variant(self, env: Mapping[str, str | None]) -> str | None:
        """Returns the name of a custom handler's launch with these changes to the environment."""
        return None
