import signal
import socket
import time

import pytest

from tests.support.runs import Workspace, alive
from tests.support.slurm import wait_until

pytestmark = pytest.mark.slow
TIMEOUT = 8  # enough for a collection on a busy machine

SUITES = {
    "test_stubborn": """
        def test_ignores_signals_and_has_children():
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM, signal.SIGUSR1, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)
            orphaned = subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True, text=True)
            note("children", orphaned.strip())
            note("children", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            time.sleep(600)
        def test_its_children_are_gone():
            for pid in open(os.path.join(os.environ["NOTES"], "children")):
                assert not os.path.exists(f"/proc/{int(pid)}")
    """,
    "test_gil": "def test_holds_the_gil(): ctypes.PyDLL(None).sleep(600); ctypes.PyDLL(None).sleep(600)",
    "test_stopped": "def test_stops_itself(): os.kill(os.getpid(), signal.SIGSTOP); time.sleep(600)",
    "test_long": """
        @pytest.mark.parametrize("part", range(5))
        def test_short(part): time.sleep(2)
    """,
    "test_import_hangs": "time.sleep(600)",
    "test_exit_hangs": """
        import threading
        def test_leaves_a_thread(): threading.Thread(target=time.sleep, args=[600]).start()
    """,
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("timeouts")).add_suites(**SUITES)


@pytest.fixture(scope="module")
def ran(workspace):
    return workspace.run("--retries", 0, "--timeout", TIMEOUT, "--jobs", len(SUITES))


@pytest.mark.parametrize("test", ["test_ignores_signals_and_has_children", "test_holds_the_gil", "test_stops_itself"])
def test_a_hang_times_out_with_the_stack_where_it_hung(ran, test):
    (result,) = [event for event in ran.events("result") if event["test"].endswith(test)]
    assert (result["outcome"], result["detail"]) == ("timed_out", f"no end after {TIMEOUT} s")
    assert f"in {test}" in result["trace"]


def test_a_timeout_kills_descendants_in_other_sessions_before_the_next_test(ran, workspace):
    assert ran.outcomes["test_its_children_are_gone"] == "passed"
    assert [alive(pid) for pid in workspace.notes("children")] == [False, False]


def test_the_limit_is_for_a_test_and_not_for_its_suite(ran):
    assert ran.suites["test_long"]["status"] == "passed"


def test_collection_and_exit_are_bounded_too(ran):
    assert ran.faults("test_import_hangs") == [("collection", "timed_out", f"no end after {TIMEOUT} s")]
    assert ran.faults("test_exit_hangs") == [("exit", "timed_out", f"no end after {TIMEOUT} s")]
    assert ran.outcomes["test_leaves_a_thread"] == "passed"


def test_without_a_terminal_progress_comes_as_plain_lines(ran):
    progress = [line for line in ran.err.splitlines() if line.startswith("[")]
    assert "of 6 suites" in progress[0]
    assert "memory" in progress[0]
    assert "\x1b" not in ran.err + ran.out


@pytest.mark.parametrize("late", [0.5, 3], ids=["busy", "suspended"])
def test_a_result_that_came_in_time_counts_although_the_runner_reads_it_late(tmp_path, late):
    workspace = Workspace(tmp_path).add_suites(test_a="def test_a(): note('began', time.monotonic()); wait_for('go')")
    runner = workspace.start("--retries", 0, "--timeout", TIMEOUT)
    wait_until(lambda: workspace.notes("began"))
    runner.send_signal(signal.SIGSTOP)
    workspace.note("go")
    time.sleep(float(workspace.notes("began")[0]) + TIMEOUT + late - time.monotonic())
    runner.send_signal(signal.SIGCONT)
    assert workspace.finish(runner).outcomes == {"test_a": "passed"}


def test_a_process_that_cannot_be_killed_does_not_hold_the_run_up(tmp_path):
    """One that is stuck in a driver keeps its files open. So does a socket to which they were sent."""
    workspace = Workspace(tmp_path).add_suites(
        test_a="""
        import socket
        def test_stuck():
            holder = socket.socket(socket.AF_UNIX)
            os.chdir(os.environ["NOTES"])
            holder.connect("holder")
            files = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]
            socket.send_fds(holder, [b"x"], files)
            segfault()
        def test_next(): pass
        """
    )
    with socket.socket(socket.AF_UNIX) as holder:
        holder.bind(str(tmp_path / "notes/holder"))
        holder.listen()
        ran = workspace.finish(workspace.start("--retries", 0), seconds=120)
    assert ran.outcomes == {"test_stuck": "crashed", "test_next": "passed"}
