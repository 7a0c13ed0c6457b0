"""PyTorch's real tree and harness."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cgroups import GIB, memory_cgroup
from tests.support.harness import check_harness
from tests.support.peers import copy_tree, plain, witnessed
from tests.support.pytorch_tree import CURRENT, PREVIOUS, PYTHON, TREE
from tests.support.runs import Workspace, offline
from tests.support.wheel_install import cpu_python

pytestmark = pytest.mark.slow
DATA = Path(__file__).parents[1] / "data"
CASES = sorted(path.parent for path in DATA.glob("run-test/*/src"))
each_release = pytest.mark.parametrize(
    "release", [CURRENT, pytest.param(PREVIOUS, marks=pytest.mark.full)], ids=lambda release: release.version
)


def run_cases(home, release, *arguments):
    """Runs every case's sources, at the paths where run_test.py ran them."""
    workspace = Workspace(home, copy_tree(home, release), release.python)
    for case in CASES:
        shutil.copytree(case / "src", workspace.tree, dirs_exist_ok=True)
    workspace.env["HB_STATE"] = str(home / "notes")
    return workspace.run(*arguments, "--timeout", 20, wrap=offline)


# Each retry imports torch in a new process, so CI leaves retries to test_retries.py.
@pytest.fixture(
    scope="module",
    params=[(CURRENT, 0), *(pytest.param(each, marks=pytest.mark.full) for each in [(CURRENT, 3), (PREVIOUS, 0)])],
    ids=lambda each: f"{each[0].version}-retries={each[1]}",
)
def planted(request, tmp_path_factory):
    release, retries = request.param
    return run_cases(tmp_path_factory.mktemp("planted"), release, "test_hb_*", "test_cuda_trace", "--retries", retries)


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.name, marks=[pytest.mark.full] * (case.name == "flaky")) for case in CASES]
)
def test_planted_faults_match_the_truth(planted, case, tmp_path):
    if case.name == "flaky":
        planted = run_cases(tmp_path, CURRENT, "test_hb_flaky", "--retries", 3)
    truth = json.loads((case / "truth.json").read_text())
    suites = [planted.suites[name] for name in truth["suites"]]

    assert {test["id"]: test["outcome"] for suite in suites for test in suite["tests"]} == {
        test: outcome for test, outcome in truth["tests"].items() if outcome != "not_run"
    }
    for suite, status in zip(suites, truth["suites"].values()):
        uncollectable = [fault["stage"] for fault in suite["faults"]] == ["collection"]
        assert ("import_error" if uncollectable else suite["status"]) == status


def test_a_suite_that_wants_a_process_for_each_test_gets_one(planted):
    spans = [event for event in planted.events("span") if event["suite"] == "test_cuda_trace"]
    assert len(spans) == sum(event["suite"] == "test_cuda_trace" for event in planted.events("result"))


@each_release
def test_the_suites_are_those_of_run_test_py(tmp_path, release):
    workspace = Workspace(tmp_path, copy_tree(tmp_path, release), release.python)
    workspace.env.pop("CI", None)
    dry_run = offline([release.python, "run_test.py", "--dry-run"])
    listing = subprocess.run(dry_run, cwd=workspace.tree, env=workspace.env, capture_output=True, text=True, check=True)
    theirs = set(re.findall(r"^    (\S+) 1/1$", listing.stdout + listing.stderr, re.MULTILINE))

    runner = workspace.start(wrap=offline)
    runner.stderr.readline()  # its first line of progress
    runner.terminate()

    assert len(theirs) > 600
    assert set(workspace.finish(runner).events("plan")[0]["suites"]) == theirs


def test_a_test_that_is_too_large_for_the_job_is_skipped(tmp_path):
    """In a 2 GiB job, run_test.py has this test killed three times, and EasyBuild cannot count the suite."""
    with memory_cgroup(2 * GIB) as cgroup:
        ran = Workspace(tmp_path, TREE, PYTHON).run("test_sparse_csr", "-k", "test_csr_nnz", wrap=cgroup.wrap)

    assert (ran.status, ran.outcomes) == (0, {"test_csr_nnz_cpu": "skipped"})
    assert re.search(r"needs 20.0 GiB of memory; the job had 1.\d GiB free of 2.0 GiB", ran.out)


@each_release
def test_the_harness_has_less_overhead_and_the_run_records_each_change(tmp_path, release):
    check_harness(tmp_path, release.python, copy_tree(tmp_path, release))


def test_the_harness_of_the_cpu_recipe(tmp_path):
    """tests/scripts/test_main_job.py does the same for 2.9.1, which it installs."""
    check_harness(tmp_path, cpu_python())


@pytest.mark.parametrize("options", [[], ["--plain-harness"]], ids=["default", "plain"])
def test_what_fails_without_ebkiln_fails_with_it(tmp_path, options):
    """test_eq breaks the kernels that assertEqual uses. test_unraisable needs one of pytest's own plugins."""
    tree = shutil.copytree(DATA / "harness", copy_tree(tmp_path), dirs_exist_ok=True)
    workspace = Workspace(tmp_path, tree, PYTHON)
    ran = workspace.run("test_eq", "test_unraisable", "--retries", 0, *options)

    assert ran.outcomes == dict.fromkeys(
        ["test_broken_equal", "test_broken_isclose", "test_mock", "test_unraisable"], "failed"
    )
    if options:
        assert ran.events("harness") == []
    else:
        python = subprocess.run([PYTHON, "test_eq.py"], cwd=tree, env=workspace.env, capture_output=True, text=True)
        assert "FAILED (failures=1, errors=2)" in python.stderr
        assert witnessed(plain("test_unraisable"), tree, workspace.env) == {
            "test_unraisable.py::test_unraisable": "failed"
        }
