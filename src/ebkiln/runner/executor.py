"""Runs one shard of a suite in a worker process, and records each result as it arrives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace

from ebkiln.host.huge_pages import huge_page_variables
from ebkiln.results import events
from ebkiln.results.logs import Log
from ebkiln.results.model import Attempt, Outcome, SuiteError, SuitePhase
from ebkiln.results.skip_reasons import needs_more_gpu_memory, needs_several_gpus
from ebkiln.runner import clock
from ebkiln.runner.context import RunContext
from ebkiln.runner.crashes import as_oom_killed, classify_exit
from ebkiln.runner.dispatcher import Grant
from ebkiln.runner.memory import Reservation
from ebkiln.runner.shards import Shard, SuiteRun
from ebkiln.runner.whole_session import status_failure
from ebkiln.runner.worker_handle import WorkerExit, WorkerHandle
from ebkiln.text import last_line
from ebkiln.units import format_size
from ebkiln.worker.messages import Collected, CollectionFailed, Result, ToRunner

_EXIT_TIMEOUT = 300.0
_NO_TESTS_COLLECTED = 5  # pytest's exit status
_ONLY_AFTER_OTHERS = "fails only beside others: it passed alone, but not after the earlier tests of its file"


async def run_shard(context: RunContext, suite_run: SuiteRun, shard: Shard, grant: Grant) -> SuiteError | None:
    """Runs the shard, in a new worker after each crash. Returns the error if a worker could not collect the suite."""
    problem = context.launcher.known_problem(suite_run.spec)
    if problem:
        with closing(context.folder.log(suite_run.spec.key)) as log:
            return _without_tests(context, suite_run, problem, log)
    while True:
        async with grant.turns.join() as wait_for_turn:
            executor = ShardExecutor(context, suite_run, shard, grant)
            error = await executor.run(wait_for_turn)
        if error or not (shard.tests or executor.needs_fresh_start):
            return error


def _without_tests(context: RunContext, suite_run: SuiteRun, problem: Attempt, log: Log) -> SuiteError | None:
    """Returns the error of a suite that failed in collection. One that skipped itself gets its reason as a note."""
    if problem.outcome is Outcome.SKIPPED:
        if not suite_run.suite.attempts:
            suite_run.note = problem.detail
            return None
        problem = Attempt(Outcome.ERROR, detail="it had tests at first, but none when it was collected again")
    if problem.trace:
        log.write_line(problem.trace)
    log.write_line(f"{problem.outcome.name} in collection: {problem.detail}")
    return context.suite_error(SuitePhase.COLLECTION, problem)


class ShardExecutor:
    """Drives one worker, from its collection to its exit."""

    _log: Log
    _worker: WorkerHandle

    def __init__(self, context: RunContext, suite_run: SuiteRun, shard: Shard, grant: Grant) -> None:
        self._context = context
        self._suite_run = suite_run
        self._shard = shard
        self._grant = grant
        self._memory = grant.memory
        self._spec = suite_run.spec
        self._positions: dict[str, int] | None = None  # of each test in this worker's collection
        self._test: str | None = None  # the one that is running
        self._isolation = shard.isolation  # of that test: the shard's may change while it runs
        self._tests_run: list[str] = []
        self._scope = ""  # that the running test's teardown is leaving
        self._beside_others = False  # when that test started
        self._gpu_broken = False
        self.needs_fresh_start = False
        self._since = clock.now()
        self._working_since = self._since  # on the running test, and for a process-per-test suite on its start
        self._kills_before = context.budget.memory.oom_kills()
        self._refused: Reservation | None = None  # memory that the running test did not get
        self._collection_failure: CollectionFailed | None = None
        self._skip_reason: str | None = None  # if the suite skipped itself
        self._pytest_status: int | None = None
        self._heading = ""  # goes into the log before the worker's next output

    async def run(self, wait_for_turn: Callable[[], Awaitable[None]]) -> SuiteError | None:
        """Returns the error if the worker could not collect the suite."""
        context, spec = self._context, self._spec
        env = context.worker_env(spec, self._grant, self._shard.more_threads)
        if self._shard.huge_pages:
            env = {**env, **huge_page_variables(context.pool.config.environment(env))}
        started = clock.now()
        self._set_activity("importing")
        try:
            with closing(context.folder.log(spec.key)) as self._log, context.sandbox(spec, self._grant) as sandbox:
                worker = context.launcher.worker(spec, env, self._shard.retry, self._on_output, sandbox=sandbox)
                async with worker as self._worker:
                    self._memory.supervisor = self._worker.supervisor
                    self._worker.set_timeout(context.pool.config.timeout + self._worker.import_seconds)
                    self._set_activity("collecting")
                    while message := await self._worker.receive():
                        if message["type"] == "collected":
                            started += await self._stay_idle(wait_for_turn)
                        self._on_message(message)
                    return await self._on_exit(await self._worker.wait())
        finally:
            context.active.pop(self, None)
            seconds = clock.now() - started
            self._suite_run.seconds += seconds
            self._suite_run.peak_memory = max(self._suite_run.peak_memory, self._memory.peak)
            context.folder.record(events.span(spec.key, seconds, context.host))

    async def _stay_idle(self, wait_for_turn: Callable[[], Awaitable[None]]) -> float:
        """Returns the seconds that the worker waited, which count neither for its timeout nor for its suite."""
        self._worker.set_timeout(None)
        since, activity = clock.now(), self._context.active.pop(self)
        await wait_for_turn()
        self._context.active[self] = activity
        return clock.now() - since

    def _on_message(self, message: ToRunner) -> None:
        if message["type"] == "result":
            self._on_result(message)
        elif message["type"] == "scope_teardown":
            self._scope = self._context.folder.redact(message["scope"])
        elif message["type"] == "collecting":  # a fresh worker goes through the whole tree
            seconds = self._context.pool.config.collection_timeout(message["file"])
            self._worker.set_timeout(seconds + self._worker.import_seconds)
        elif message["type"] == "late_environment":
            self.needs_fresh_start = True
            self._suite_run.spec = replace(self._spec, preload=())
        elif message["type"] == "collected":
            self._on_collected(message)
        elif message["type"] == "reserve":
            self._reserve(message["size"])
        elif message["type"] == "harness":
            self._context.record_harness_change(message["change"])
        elif message["type"] == "skipped":
            self._skip_reason = message["reason"]
        elif message["type"] == "collection_failed":
            self._collection_failure = self._collection_failure or message
        elif message["type"] == "finished":
            self._pytest_status = message["status"]

    def _on_collected(self, message: Collected) -> None:
        folder, suite_run = self._context.folder, self._suite_run
        tests = stable_ids([folder.redact(test) for test in message["tests"]], list(suite_run.suite.attempts))
        self._positions = {test: position for position, test in enumerate(tests)}
        if not tests:
            suite_run.note = self._skip_reason or ""
        if not suite_run.collected:
            new = [test for test in tests if test not in suite_run.suite.attempts]
            if new:
                folder.record(events.collected(self._spec.key, new))
            beside_others = self._grant.placement.cores < self._context.allocation.capacity.cores
            serial = [tests[position] for position in message["serial"]] if beside_others else []
            suite_run.assign(self._shard, serial, clock.now() - self._since)
        self._memory.testing_since = clock.now()
        if not self._spec.process_per_test:
            self._working_since = clock.now()
        self._start_next_test()

    def _start_next_test(self) -> None:
        """Assigns the next test, or none. The last result is in the journal by now, so no kill can lose it."""
        context, worker, single_test = self._context, self._worker, self._spec.process_per_test
        self._kills_before = context.budget.memory.oom_kills()
        self._refused, self._memory.reserved = None, 0
        self._scope = ""
        position = None if self._gpu_broken or (single_test and self._tests_run) else self._next_position()
        if position is None:
            self._test = None
            if self._judges_exit():
                context.folder.record(events.exiting(self._spec.key, self._tests_run))
            self._set_activity("exiting")
            worker.set_timeout(min(context.pool.config.timeout + worker.import_seconds, _EXIT_TIMEOUT))
            worker.send({"type": "assignment", "test": None, "next_test": None, "parameters": ""})
            return
        self._test = self._shard.tests.popleft()
        self._isolation = self._shard.isolation
        self._beside_others = len(context.active) > 1
        self._tests_run.append(self._test)
        context.folder.record(events.start(self._spec.key, self._test))
        self._set_activity(self._test)
        worker.set_timeout(context.pool.config.timeout)
        following = None if single_test else self._next_position()
        parameters = self._suite_run.parameters.get(self._test, "") if self._shard.retry else ""
        worker.send({"type": "assignment", "test": position, "next_test": following, "parameters": parameters})

    def _judges_exit(self) -> bool:
        """Whether the run must see this worker's exit. If it is interrupted before that, the tests run again."""
        return bool(self._tests_run) and not self._gpu_broken and not self._shard.retry

    def _next_position(self) -> int | None:
        """Returns the position of the shard's first test. A test that this worker did not collect is an error."""
        assert self._positions is not None
        shard = self._shard
        while True:
            if not shard.tests:
                self._suite_run.refill(shard)
            if not shard.tests:
                return None
            if shard.tests[0] in self._positions:
                return self._positions[shard.tests[0]]
            detail = "collected at first, but not when the suite was started again"
            self._record(shard.tests.popleft(), Attempt(Outcome.ERROR, detail=detail, isolation=shard.isolation))

    def _reserve(self, size: int) -> None:
        reservation = self._context.budget.reserve(self._memory, size)
        if not reservation.granted:
            self._refused = reservation
        self._worker.send({"type": "reserved", "granted": reservation.granted})

    def _on_result(self, message: Result) -> None:
        assert self._test is not None
        budget = self._context.budget
        outcome, seconds = Outcome(message["outcome"]), round(message["seconds"], 4)
        attempt = Attempt(outcome, seconds, message["detail"], message["trace"], isolation=self._isolation)
        self._gpu_broken = message["gpu_broken"]
        if message["scope"]:
            attempt = attempt._replace(scope=self._scope)
        if message["parameters"]:
            self._suite_run.parameters.setdefault(self._test, message["parameters"])
        if outcome is Outcome.SKIPPED and self._refused:
            needed = self._refused.size
            had = f"{format_size(self._refused.free_alone)} free of {format_size(budget.memory.limit())}"
            detail = f"needs {format_size(needed)} of memory; the job had {had}"
            attempt = attempt._replace(needed=needed, detail=detail)
        # The worker itself survived, so a kill is known to be this test's only if no other worker is running.
        elif outcome.is_failure and len(self._context.active) == 1 and budget.claim_kill(self._kills_before):
            attempt = as_oom_killed(attempt, budget)

        if self._test in self._shard.unrecorded or not self._could_run_alone(attempt):
            self._record(self._test, attempt)
        elif not self._shard.retry:  # a retry is left to the last try
            self._suite_run.serial_tests.append(self._test)
        self._start_next_test()

    def _could_run_alone(self, attempt: Attempt) -> bool:
        """Whether the test was skipped, but would have run with all of the job's memory and GPUs."""
        if attempt.outcome is not Outcome.SKIPPED or self._grant.needs.machine:
            return False
        if self._refused:
            return self._refused.size <= self._refused.free_alone
        allocation, placement = self._context.allocation, self._grant.placement
        if allocation.capacity.gpu_memory and placement.workers_on_gpu > 1 and needs_more_gpu_memory(attempt.detail):
            return True
        return len(placement.gpus) < len(allocation.capacity.gpus) and needs_several_gpus(attempt.detail)

    async def _on_exit(self, ended: WorkerExit) -> SuiteError | None:
        context = self._context
        if self._positions is None:
            return await self._on_exit_before_collection(ended)
        if self._test is not None:  # the trace is the worker's own output, which is in the log already
            seconds = round(clock.now() - self._since, 4)
            failure = await classify_exit(ended, context.budget, self._kills_before)
            failure = failure._replace(seconds=seconds, isolation=self._isolation, scope=self._scope)
            self._record(self._test, failure, log_trace=False)
            return None
        if self._gpu_broken:  # it may end in any way, and a test has that error already
            return None
        exit_failure = await self._exit_failure(ended)
        tree = context.launcher.tree
        if tree and tree.unchecked_gate and not exit_failure and self._ran_part_of_tree():
            tree.unchecked_gate, exit_failure = False, Attempt(Outcome.NOT_RUN)  # one suite waits for the whole
        if exit_failure and not ended.killed and self._ran_part_of_tree():
            self._suite_run.unconfirmed_exit = exit_failure
            return None
        if exit_failure:
            self._log.write_line(f"{exit_failure.outcome.name} at exit: {exit_failure.detail}")
            context.record_suite_error(self._spec.key, context.suite_error(SuitePhase.EXIT, exit_failure))
        if self._judges_exit():
            context.folder.record(events.exited(self._spec.key, self._tests_run[0]))
        return None

    async def _exit_failure(self, ended: WorkerExit) -> Attempt | None:
        """The worker hides failed tests from pytest's exit status, so any other than 0 is a failure of its own."""
        status = 0 if self._pytest_status == _NO_TESTS_COLLECTED and not self._positions else self._pytest_status
        if ended.killed or ended.status not in (0, self._pytest_status):
            return await classify_exit(ended, self._context.budget, self._kills_before)
        return status_failure(replace(ended, status=status)) if status else None

    def _ran_part_of_tree(self) -> bool:
        tree = self._context.launcher.tree
        return tree is not None and len(self._tests_run) < sum(len(file["tests"]) for file in tree.files.values())

    async def _on_exit_before_collection(self, ended: WorkerExit) -> SuiteError | None:
        reported = self._collection_failure
        if self.needs_fresh_start:
            return None
        if reported:
            problem = Attempt(Outcome.ERROR, detail=reported["detail"], trace=reported["trace"])
        elif ended.killed:
            problem = await classify_exit(ended, self._context.budget, self._kills_before)
        elif ended.status and self._skip_reason is None:
            problem = Attempt(Outcome.ERROR, detail=ended.error_summary, trace=ended.output)
        else:
            reason = self._skip_reason or last_line(ended.output) or "it exited before it collected anything"
            problem = Attempt(Outcome.SKIPPED, detail=reason)
        return _without_tests(self._context, self._suite_run, problem, self._log)

    def _record(self, test: str, attempt: Attempt, log_trace: bool = True) -> None:
        context, suite_run = self._context, self._suite_run
        passed_retry = self._shard.retry and attempt.outcome in (Outcome.PASSED, Outcome.XFAILED)
        if passed_retry:
            self._shard.passes[test] = attempt
        if test in self._shard.unrecorded:
            if self._shard.retry and not attempt.outcome.is_failure:  # a skip shows no need of threads either
                self._shard.passes[test] = attempt
            return
        if attempt.outcome.is_failure and not self._grant.needs.machine:
            restricted = context.allocation.is_restricted(self._spec, self._grant.needs, self._grant.placement)
            attempt = attempt._replace(shared_node=restricted or self._beside_others or len(context.active) > 1)
            if context.folder.run.invocation.retries:
                suite_run.awaiting_last_try.add(test)
        if attempt.outcome.is_failure and test in suite_run.passed_alone:
            attempt = attempt._replace(scope=suite_run.scope_of(test), note=_ONLY_AFTER_OTHERS)
        if not passed_retry:
            context.record_attempt(self._spec.key, test, attempt)
        suite_run.last_result = clock.now()
        suite_run.testing_seconds += clock.now() - self._working_since
        self._working_since = clock.now()
        self._log.write_line(f"{attempt.outcome.name} {test} ({attempt.seconds:.2f} s) {attempt.detail}".rstrip())
        if attempt.trace and log_trace:
            self._log.write_line(attempt.trace)
        if not self._shard.retry:
            self._count_in_streaks(Outcome.CRASHED if self._gpu_broken else attempt.outcome)

    def _count_in_streaks(self, outcome: Outcome) -> None:
        self._context.streak.add_test(outcome)
        self._suite_run.streak.add(outcome)
        if self._suite_run.streak.given_up:
            self._shard.tests.clear()
            self._suite_run.give_up()

    def _set_activity(self, activity: str) -> None:
        self._since = clock.now()
        self._context.active[self] = (self._spec.key, activity, self._since)
        self._heading = f"--- {activity}"

    def _on_output(self, output: bytes) -> None:
        if self._heading and output.strip():
            self._log.write_line(self._heading)
            self._heading = ""
        self._log.write(output)


def stable_ids(collected: Sequence[str], known: Sequence[str]) -> list[str]:
    """Returns one distinct id for each collected test, in order. It is the same in every worker of the suite.

    A parameter that holds a time or an address gives its test a new id in every process. If as many ids are new
    as are missing, they count as the same tests.
    """
    seen: Counter[str] = Counter()
    ids = []
    for test in collected:
        seen[test] += 1
        ids.append(test if seen[test] == 1 else f"{test} #{seen[test]}")
    present, before = set(ids), set(known)
    missing = [test for test in known if test not in present]
    new = [test for test in ids if test not in before]
    renamed = dict(zip(new, missing)) if len(new) == len(missing) else {}
    return [renamed.get(test, test) for test in ids]
