"""The tests of ebkiln's changes to PyTorch's harness, for any release. Every wheel has that release's harness."""

import shutil
from pathlib import Path

from ebkiln.worker.harness import DESCRIPTIONS
from tests.support.cgroups import GIB, memory_cgroup
from tests.support.runs import Workspace

SUITES = Path(__file__).parents[1] / "data/harness"


def check_harness(home, python, tree=None):
    """Each change takes effect and is recorded, and a test that breaks the kernels of assertEqual still fails."""
    tree = shutil.copytree(SUITES, tree or home / "tree", dirs_exist_ok=True)
    with memory_cgroup(3 * GIB) as cgroup:
        workspace = Workspace(home, tree, python)
        ran = workspace.run("test_harness", "test_eq", "--retries", 0, "--jobs", 1, wrap=cgroup.wrap)

    outcomes = {name: [test["outcome"] for test in suite["tests"]] for name, suite in ran.suites.items()}
    assert outcomes == {"test_harness": ["passed"] * 5, "test_eq": ["failed"] * 3}, ran.out
    # Only distributed and serial suites get a network, and huge pages depend on the kernel. Each has its own test.
    recorded = [event["change"] for event in ran.events("harness") if event["change"] != "huge_pages"]
    assert sorted(recorded) == sorted(DESCRIPTIONS.keys() - {"private_network", "huge_pages"})
