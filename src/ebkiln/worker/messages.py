"""The messages between the runner and its fork servers, supervisors and workers. Each is one JSON object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Union

from .harness import Change


class WorkerSettings(TypedDict):
    """A fresh worker's command-line argument."""

    profile: str | None  # the subpackage of `worker` that knows the project's harness
    plain_harness: bool
    argv: Sequence[str]  # for modules that parse the command line when they are imported


class ServerSettings(WorkerSettings):
    """A fork server's command-line argument."""

    control: int  # the descriptor of its socket to the runner
    preload: Sequence[str]
    scratch: str
    huge_pages: bool  # the runner has added the request for huge pages to the environment


class ServerReady(TypedDict):
    fork_blocker: str  # why workers must not be forked from this server, or ""


class GpuFacts(TypedDict):
    usable: bool | None  # whether PyTorch can use a GPU; None if it could not be asked
    memory: list[int]  # bytes of each
    error: str  # why it cannot open them


# From the runner to a supervisor, and its answers.


class Sandbox(TypedDict):
    env: Mapping[str, str]  # set after the fork
    private_network: bool


class StartWorker(TypedDict):
    type: Literal["start"]
    command: Sequence[str] | None  # of a fresh interpreter; None for a forked worker
    sandbox: Sandbox | None


class Started(TypedDict):
    type: Literal["started"]
    supervisor: int  # its pid


class Ended(TypedDict):
    type: Literal["ended"]
    status: int  # the worker's exit status, or the negated number of the signal that ended it


# A worker's first message from the runner is its task.


class CollectionPlan(TypedDict):
    """What pytest collects of a tree."""

    paths: Sequence[str]  # its arguments; with none, the tree's settings decide
    suites: Sequence[str]  # the names or globs of the only suites to import; empty for all
    exclude: Sequence[str]
    fatal: Sequence[str]  # files that ended an earlier collection, and must not be imported again
    list_only: bool  # import no test file


class PytestTask(TypedDict):
    plan: CollectionPlan
    options: Sequence[str]  # for pytest
    only: Mapping[str, Sequence[str]]  # by suite, the names of the only tests to keep, as they follow "FILE::"


class RunSuite(PytestTask):
    type: Literal["run_suite"]
    file: str  # empty for every file of the plan
    module: str | None  # holds the tests in place of the file
    argv: Sequence[str] | None  # if set, the file runs as __main__ with these arguments


class CollectTree(PytestTask):
    """After it has sent TreeCollected, the worker serves as a fork server on its channel."""

    type: Literal["collect_tree"]
    scratch: str


class ListSuites(TypedDict):
    type: Literal["list_suites"]


class RunHandler(TypedDict):
    type: Literal["run_handler"]
    suite: str


# From a worker to the runner.


class HarnessChanged(TypedDict):
    type: Literal["harness"]
    change: Change


class Collected(TypedDict):
    """The answer is an Assignment."""

    type: Literal["collected"]
    tests: list[str]
    serial: list[int]  # the positions of the tests that must run with nothing beside them


class SuiteSkipped(TypedDict):
    type: Literal["skipped"]
    reason: str


class CollectionFailed(TypedDict):
    type: Literal["collection_failed"]
    detail: str
    trace: str


class Collecting(TypedDict):
    type: Literal["collecting"]
    file: str  # a test file or a conftest.py; empty if pytest is busy with no file, or imports torch
    importer: str  # in that last case, the file that asked for it


class ResetOutput(TypedDict):
    """What the worker has printed so far does not explain a later failure. The answer is an OutputReset."""

    type: Literal["reset_output"]


class CollectedFile(TypedDict):
    tests: list[str]
    conftest: str  # the conftest.py that kept it from being imported, or ""
    late_environment: bool  # it changed the environment for a torch that another file had imported already


class TreeCollected(TypedDict):
    type: Literal["tree_collected"]
    files: dict[str, CollectedFile]
    left_out: list[str]  # the test files that the plan does not want
    problems: dict[str, CollectionFailed | SuiteSkipped]  # by file; under "" if the whole collection failed
    fork_blocker: str
    has_gate: bool  # a hook of the tree's may fail the session at its end


class LateEnvironment(TypedDict):
    """The suite changed the environment for a torch that its fork server had imported already. The worker ends."""

    type: Literal["late_environment"]


class ScopeTeardown(TypedDict):
    """The teardown that now starts includes that of a class, a module or the session."""

    type: Literal["scope_teardown"]
    scope: str  # how the ids of its tests begin


class Reserve(TypedDict):
    """The answer is a Reserved."""

    type: Literal["reserve"]
    size: int  # bytes


class Result(TypedDict):
    """The answer is an Assignment."""

    type: Literal["result"]
    outcome: str
    seconds: float
    detail: str
    trace: str
    scope: str  # as in ScopeTeardown, if that teardown failed; otherwise ""
    parameters: str  # a hash of a failed test's parameters, or ""
    gpu_broken: bool  # every later call to the GPU would fail in this process


class Finished(TypedDict):
    type: Literal["finished"]
    status: int  # pytest's, or the custom handler's


class Suites(TypedDict):
    type: Literal["suites"]
    all: list[str]
    default: list[str]  # run when no suite is named
    serial: list[str]  # run_test.py runs nothing beside them
    divisible: list[str]  # may be sharded although they are serial
    handled: list[str]  # have a custom handler


class Launch(TypedDict):
    """A custom handler wants a file to be run. The answer is a Launched, when it has run."""

    type: Literal["launch"]
    file: str
    module: str | None
    env: Mapping[str, str | None]  # changes to the environment; None removes a variable
    process_per_test: bool


# The runner's answers to a worker.


class Assignment(TypedDict):
    type: Literal["assignment"]
    test: int | None  # a position in the collection; None when no test is left
    next_test: int | None
    parameters: str  # from the Result of its first attempt, or ""


class Reserved(TypedDict):
    type: Literal["reserved"]
    granted: bool


class OutputReset(TypedDict):
    type: Literal["output_reset"]


class Launched(TypedDict):
    type: Literal["launched"]


Task = Union[RunSuite, CollectTree, ListSuites, RunHandler]
FromRunner = Union[StartWorker, Task, Assignment, Reserved, OutputReset, Launched]
FromCollection = Union[Collecting, TreeCollected, Collected, SuiteSkipped, CollectionFailed, LateEnvironment]
FromTests = Union[HarnessChanged, Reserve, ScopeTeardown, Result, Finished]
ToRunner = Union[Started, Ended, FromCollection, FromTests, ResetOutput, Suites, Launch]
