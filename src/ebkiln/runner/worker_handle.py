"""The runner's side of one worker: its messages, its output, its timeout and its exit."""

from __future__ import annotations

import asyncio
import json
import math
import os
import re
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ebkiln.process import describe_exit
from ebkiln.text import decode, last_line
from ebkiln.worker.messages import FromRunner, Sandbox, ToRunner

_LONGEST_MESSAGE = 1 << 30  # one message lists a whole suite
_OUTPUT_KEPT = 1 << 16
_SUSPENDED_SECONDS = 2.0  # a timer that is this late shows that the runner itself was not running
_GRACE_SECONDS = 0.1  # after a timeout, so that a runner that was busy first reads a waiting result
# A worker waits for these, so it cannot have printed anything of the next step yet, however late the runner is.
_STEP_STARTS = ("assignment", "launched", "output_reset")
_HARNESS_FRAME = re.compile(r'^(  File ".*/(_pytest|pluggy|_ebkiln)/.*, line \d+ in .*|Extension modules: .*)\n', re.M)


@dataclass(frozen=True)
class WorkerExit:
    status: int  # the exit status, or the negated number of the signal that ended it
    timed_out_after: float | None
    output: str  # the end of its output, with the stack dump if there was one

    @property
    def killed(self) -> bool:
        """Whether a signal or the timeout ended the worker."""
        return self.timed_out_after is not None or self.status < 0

    @property
    def description(self) -> str:
        if self.timed_out_after is not None:
            return f"no end after {self.timed_out_after:g} s"
        return describe_exit(self.status)

    @property
    def error_summary(self) -> str:
        """The one line that best explains the exit."""
        if self.killed:
            return self.description
        errors: list[str] = re.findall(r"^(?:E +)?([\w.]*(?:Error|Exception|ERROR)\b.*)", self.output, re.MULTILINE)
        if errors:
            return errors[-1]
        return last_line(self.output) or self.description


class WorkerHandle:
    def __init__(self, on_output: Callable[[bytes], None] | None, import_seconds: int) -> None:
        self.import_seconds = import_seconds  # extra time for the imports that a forked worker would not need
        self.supervisor = 0  # the pid of the ancestor of all the worker's processes
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._output = -1
        self._recent_output = b""
        self._log_error: OSError | None = None
        self._writers: list[asyncio.StreamWriter] = []
        self._timeout = self._deadline = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        self._timed_out = self._timeout_restarted = False
        self._status: asyncio.Future[int] | None = None

    async def start(self, server: socket.socket, command: Sequence[str] | None, sandbox: Sandbox | None) -> bool:
        """Asks the fork server for a supervisor, which starts the worker. Returns False if the server is gone."""
        (control, their_control), (channel, their_channel) = socket.socketpair(), socket.socketpair()
        self._output, their_output = os.pipe()
        os.set_blocking(self._output, False)
        self.channel = channel  # a worker that has collected the tree takes requests to fork on it
        with their_control, their_channel, suppress(OSError):
            socket.send_fds(server, [b"w"], [their_control.fileno(), their_channel.fileno(), their_output])
        os.close(their_output)
        self._from_supervisor, self._to_supervisor = await self._connect(control)
        self._from_worker, self._to_worker = await self._connect(channel)
        self._loop.add_reader(self._output, self._read_output)
        _write(self._to_supervisor, {"type": "start", "command": command, "sandbox": sandbox})
        started = await _read(self._from_supervisor)
        if started is None:
            return False
        assert started["type"] == "started"
        self.supervisor = started["supervisor"]
        self._status = asyncio.ensure_future(self._read_status(channel))
        return True

    def send(self, message: FromRunner) -> None:
        if message["type"] in _STEP_STARTS:
            self._recent_output = b""
        _write(self._to_worker, message)

    async def receive(self) -> ToRunner | None:
        """Returns the worker's next message, or None once it has ended or timed out."""
        while True:
            message = await _read(self._from_worker)
            self._read_output()  # what it printed before the message must come first in the log
            if self._log_error:
                raise self._log_error
            if message is None or self._timed_out:
                return None
            if message["type"] != "reset_output":
                return message
            self.send({"type": "output_reset"})

    def set_timeout(self, seconds: float | None) -> None:
        """Sets the time after which the worker's stack is dumped and all its processes are killed."""
        if self._timed_out:
            return
        self._timeout, self._timeout_restarted = seconds or math.inf, False
        self._deadline = self._loop.time() + self._timeout
        # A new timer for each test would cost more than the rest of the test's accounting.
        if seconds and (self._watchdog is None or self._deadline < self._watchdog.when()):
            self._set_watchdog()

    async def wait(self) -> WorkerExit:
        """Waits until the worker has ended."""
        assert self._status is not None
        status = await asyncio.shield(self._status)  # if the run is stopped meanwhile, `close` still waits for it
        self._read_output()
        output = _HARNESS_FRAME.sub("", decode(self._recent_output))
        return WorkerExit(status, self._timeout if self._timed_out else None, output)

    async def end_serving(self) -> None:
        """Tells a worker that forks others that no request will follow, and waits until it has ended."""
        with suppress(OSError):
            self._to_worker.write_eof()
        await self.wait()

    async def close(self) -> None:
        """Kills the worker's processes, and returns when none is left."""
        if self._watchdog:
            self._watchdog.cancel()
        try:
            if self._status and not self._status.done():
                with suppress(OSError):
                    self._to_supervisor.write_eof()
                await self.wait()
        finally:
            for writer in self._writers:
                writer.close()
            if self._output >= 0:
                self._loop.remove_reader(self._output)
                os.close(self._output)

    async def _read_status(self, channel: socket.socket) -> int:
        ended = await _read(self._from_supervisor)
        with suppress(OSError):  # a process that is stuck in a driver cannot be killed, so it never closes its end
            channel.shutdown(socket.SHUT_RD)
        if ended is None:
            return -signal.SIGKILL  # a worker dies with its supervisor
        assert ended["type"] == "ended"
        return ended["status"]

    async def _connect(self, end: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_unix_connection(sock=end, limit=_LONGEST_MESSAGE)
        self._writers.append(writer)
        return reader, writer

    def _set_watchdog(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = self._loop.call_at(self._deadline, self._check_deadline)

    def _check_deadline(self, expired: float | None = None) -> None:
        """`expired` is a deadline that the previous check found to be over."""
        self._watchdog = None
        if self._loop.time() > self._deadline + _SUSPENDED_SECONDS and not self._timeout_restarted:
            # After Ctrl-Z, or while Slurm had the job suspended, the time that passed was not the test's.
            self._deadline, self._timeout_restarted = self._loop.time() + self._timeout, True
        if self._deadline == expired:
            self._timed_out = True
            self._to_supervisor.write(b"d")  # any byte asks for a stack dump before the kill
        elif self._loop.time() >= self._deadline:
            self._watchdog = self._loop.call_later(_GRACE_SECONDS, self._check_deadline, self._deadline)
        elif self._deadline < math.inf:
            self._set_watchdog()

    def _read_output(self) -> None:
        try:
            output = os.read(self._output, 1 << 20)
        except BlockingIOError:
            return
        if not output:
            self._loop.remove_reader(self._output)
            return
        self._recent_output += output
        if len(self._recent_output) > _OUTPUT_KEPT:  # cut at a line's start: half of a secret would not be redacted
            self._recent_output = self._recent_output[-_OUTPUT_KEPT:].partition(b"\n")[2]
        if self._on_output and not self._log_error:
            try:
                self._on_output(output)
            except OSError as error:  # the disk is full; raised in this callback, the error would be lost
                self._log_error = error
                self._to_supervisor.write_eof()


def _write(writer: asyncio.StreamWriter, message: FromRunner) -> None:
    writer.write(json.dumps(message).encode() + b"\n")


async def _read(reader: asyncio.StreamReader) -> ToRunner | None:
    try:
        message: ToRunner = json.loads(await reader.readline())
    except (ValueError, OSError):  # nothing, or half a line
        return None
    return message
