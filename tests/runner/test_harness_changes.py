"""A run records each change to the harness that took effect, and --plain-harness makes none."""

import json
import platform
from collections import Counter

import pytest
from packaging.version import Version

from ebkiln.host.huge_pages import huge_page_variables
from ebkiln.results.folder import read_run
from tests.support import fake_torch
from tests.support.slurm import wait_until

FORKED = {"fork_server", "reduced_gc", "frozen_gc"}
PATCHED = {"stack_walk", "lazy_gpu_stacks", "memory_reservation"}

# Modules with PyTorch's names, so that these tests need not import it.
TORCH = {
    "__init__": "",
    "cuda": "import traceback\ndef _lazy_call(): return traceback.format_stack()",
    "testing/_internal/common_utils": "import inspect\ndef extract_test_fn(): return inspect.stack()",
    "testing/_internal/common_device_type": "def _has_sufficient_memory(device, size): return True",
}
OBSERVES = """\
import torch.cuda
from torch.testing._internal import common_device_type, common_utils
def test_observes():
    import gc
    observed = {
        "fork_server": b"worker.forkserver" in open("/proc/self/cmdline", "rb").read(),
        "frozen_gc": gc.get_freeze_count() > 1000,
        "stack_walk": not isinstance(common_utils.extract_test_fn(), list),
        "lazy_gpu_stacks": not isinstance(torch.cuda._lazy_call(), list),
        "memory_reservation": hasattr(common_device_type._has_sufficient_memory, "__wrapped__"),
        "psutil_shim": "_ebkiln.worker.psutil_shim" in sys.modules,
    }
    note("observed", " ".join(name for name, seen in observed.items() if seen))
"""
HUGE_PAGES_POSSIBLE = bool(huge_page_variables({})) and Version(platform.libc_ver()[1]) >= Version("2.35")
# The kernel marks the memory for which a process has asked for huge pages with "hg".
ALLOCATES = """\
def test_allocates():
    held = bytearray(64 << 20)
    flags = [line.split() for line in open("/proc/self/smaps") if line.startswith("VmFlags:")]
    note("asked", any("hg" in each for each in flags))
    note("variable", subprocess.getoutput("echo $GLIBC_TUNABLES"))
"""


def with_torch(workspace, **replaced):
    for name, source in {**TORCH, **replaced}.items():
        workspace.write(f"../library/torch/{name}.py", source)
    workspace.env["PYTHONPATH"] = str(workspace.home / "library")
    return workspace


def test_each_change_is_recorded_once_however_many_workers_make_it(workspace):
    ran = with_torch(workspace).add_suites(test_a=OBSERVES, test_b=OBSERVES).run()

    assert set(workspace.notes("observed")[0].split()) == {*PATCHED, "fork_server", "frozen_gc", "psutil_shim"}
    assert Counter(event["change"] for event in ran.events("harness")) == Counter(FORKED | PATCHED)
    assert all(read_run(ran.folder).harness_changes.values())


def test_a_change_that_could_not_be_made_is_not_recorded(workspace):
    unknown = {
        "__init__": "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()",
        "cuda": TORCH["cuda"] + "\ndef other(): return traceback.format_exc()",
        "testing/_internal/common_utils": "import inspect\ndef extract_test_fn(): return list(inspect.stack())",
    }
    ran = with_torch(workspace, **unknown).add_suites(test_a=OBSERVES).run()

    assert workspace.notes("observed") == ["memory_reservation psutil_shim"]
    assert set(read_run(ran.folder).harness_changes) == {"memory_reservation"}


def test_a_change_is_recorded_even_if_its_test_then_crashes(workspace):
    ran = (
        with_torch(workspace)
        .add_suites(test_a="def test_a():\n    import torch.cuda\n    segfault()")
        .run("--retries", 0)
    )
    assert ran.outcomes == {"test_a": "crashed"}
    assert set(read_run(ran.folder).harness_changes) == {*FORKED, "lazy_gpu_stacks"}


@pytest.mark.parametrize("case", ["pytorch", "plain", "tuned", "other-tree"])
def test_only_pytorchs_workers_ask_for_huge_pages_and_no_test_sees_the_variable(workspace, case):
    users_own = "glibc.malloc.hugetlb=0" if case == "tuned" else ""
    fake_torch.with_torch(workspace).env.pop("GLIBC_TUNABLES", None)
    if users_own:
        workspace.env["GLIBC_TUNABLES"] = users_own
    if case == "other-tree":
        workspace.add_suites(test_a="import torch\n" + ALLOCATES)
    else:
        fake_torch.with_run_test(workspace, test_a=ALLOCATES)
    ran = workspace.run(*(["--plain-harness"] if case == "plain" else []))

    expected = case == "pytorch" and HUGE_PAGES_POSSIBLE
    assert (workspace.notes("asked"), workspace.notes("variable")) == ([str(expected)], [users_own])
    assert ("huge_pages" in read_run(ran.folder).harness_changes) == expected


@pytest.mark.parametrize("value", ["", "glibc.malloc.hugetlb=0"])
def test_a_wrapper_of_python_may_set_or_drop_the_variable(workspace, value):
    change = f"export GLIBC_TUNABLES={value}" if value else "unset GLIBC_TUNABLES"
    wrapper = workspace.home / "python"
    wrapper.write_text(f'#!/bin/sh\n{change}\nexec {workspace.python} "$@"\n')
    wrapper.chmod(0o755)
    workspace.python = wrapper
    ran = fake_torch.with_run_test(fake_torch.with_torch(workspace), test_a=ALLOCATES).run()

    assert (workspace.notes("asked"), workspace.notes("variable")) == (["False"], [value])
    assert set(read_run(ran.folder).harness_changes) & {"fork_server", "huge_pages"} == {"fork_server"}


@pytest.mark.parametrize("threads", ["", "1"], ids=["ebkilns-threads", "users-threads"])
def test_huge_pages_make_no_test_flaky_and_hide_no_other_cause(workspace, threads):
    suite = (
        ALLOCATES
        + """\
    assert "True" not in open(os.environ["NOTES"] + "/asked").readlines()[-1]
def test_by_chance(): assert note("chance") > 1
def test_threads(): assert os.environ["OMP_NUM_THREADS"] != "1"
"""
    )
    fake_torch.with_run_test(fake_torch.with_torch(workspace), test_a=suite).env.pop("GLIBC_TUNABLES", None)
    workspace.env["OMP_NUM_THREADS"] = threads
    ran = workspace.run("--retries", 1)

    assert ran.outcomes == {
        "test_allocates": "passed",
        "test_by_chance": "flaky",
        "test_threads": "failed" if threads else "passed",
    }
    assert ("fails with the huge pages" in json.dumps(ran.tests["test_allocates"])) == HUGE_PAGES_POSSIBLE
    assert ("fails with one thread" in json.dumps(ran.tests["test_threads"])) == (not threads)


def test_a_plain_harness_has_no_change_and_stays_plain_when_resumed(workspace):
    with_torch(workspace).add_suites(
        test_a=OBSERVES + "def test_waits(): note('waiting'); wait_for('go'); test_observes()"
    )
    runner = workspace.start("--plain-harness", "--jobs", 1)
    wait_until(lambda: workspace.notes("waiting"))
    runner.terminate()
    workspace.finish(runner)
    workspace.note("go")
    resumed = workspace.run("--resume", bare=True)

    assert (resumed.status, workspace.notes("observed")) == (0, ["", ""])
    assert (resumed.events("harness"), resumed.result["warnings"]) == ([], [])


@pytest.mark.parametrize(("options", "kind"), [([], "Forked"), (["--plain-harness"], "Fresh")])
def test_verbose_shows_each_fork_server_and_worker(workspace, options, kind):
    log = workspace.add_suites(test_a="def test_a(): pass").run("--verbose", *options).err

    assert "from _ebkiln.worker.forkserver import main" in log
    assert ("from _ebkiln.worker.main import main" in log) == (kind == "Fresh")
    assert f'{kind} worker: {{"type": "run_suite", "file": "test_a.py"' in log
