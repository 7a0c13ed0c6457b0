"""What a newcomer does first: `scripts/eb PyTorch-2.9.1.eb` in a fresh clone, with the whole acceptance suite."""

import json
import os
import shutil

import pytest

from tests.support.cgroups import GIB, memory_cgroup
from tests.support.easybuild import SOURCES, EasyBuild, copy_checkout, run
from tests.support.harness import check_harness

MODULE = "PyTorch/2.9.1"


@pytest.fixture
def eb(tmp_path):
    yield EasyBuild(tmp_path / "prefix")
    shutil.rmtree(tmp_path / "prefix/software", ignore_errors=True)  # 7 GB


@pytest.mark.slow
@pytest.mark.needs("cgroup", "build-tools")
@pytest.mark.parametrize("layer", [False, pytest.param(True, marks=pytest.mark.full)], ids=["alone", "torchvision"])
def test_a_fresh_clone_builds_a_tested_module_that_outlives_it(eb, tmp_path, layer):
    clone = copy_checkout(tmp_path / "clone")
    env = {**eb.env, "PATH": os.environ["PATH"], "EASYBUILD_SOURCEPATH": str(SOURCES)}
    del env["LMOD_CMD"], env["EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES"]

    first = run(["scripts/eb", "PyTorch-2.9.1.eb"], cwd=clone, env=env).stdout
    print(first)  # for `pytest -s`, and for the README
    (folder,) = eb.runs
    result = json.loads((folder / "result.json").read_text())
    assert result["verdict"]["status"] == "passed" and result["counts"]["passed"] >= 200
    assert str(folder / "report.md") in first
    # A skip here would mean that the module lacks what extensions need.
    statuses = {suite["name"]: suite["status"] for suite in result["suites"]}
    assert statuses["test_cpp_extension"] == statuses["test_compile"] == "passed"

    second = run([clone / "scripts/eb", "PyTorch-2.9.1.eb"], cwd=tmp_path, env=env).stdout
    assert "installing ebkiln" in first and "installing ebkiln" not in second
    assert f"{MODULE} is already installed" in second

    if layer:  # in CI, tests/eb/test_layers.py installs small modules on top of others
        layered = run(["scripts/eb", "torchvision-0.24.1-PyTorch-2.9.1.eb"], cwd=clone, env=env).stdout
        assert f"(from {MODULE})" in layered and "Verdict: passed" in layered

    shutil.rmtree(clone)
    if layer:
        eb.in_module("torchvision/0.24.1-PyTorch-2.9.1", "python", "-c", "import torchvision")
    program = (
        "import importlib.util, expecttest, numpy, psutil, torch\n"
        "from torch.testing._internal.common_device_type import _has_sufficient_memory as fits\n"
        "print(torch.__version__[:5], torch.ones(3).numpy().sum(), importlib.util.find_spec('pytest'),"
        f" fits('cpu', {6 * GIB}), fits('cpu', {GIB}))"
    )
    with memory_cgroup(3 * GIB) as cgroup:
        printed = eb.in_module(MODULE, "python", "-c", program, wrap=cgroup.wrap).stdout
    assert printed.splitlines()[-1] == "2.9.1 3.0 None False True"

    # Here, because this is the only installation of 2.9.1.
    (tmp_path / "harness").mkdir()
    check_harness(tmp_path / "harness", eb.installation(MODULE) / "bin/python")
