"""`ebkiln test` takes what pytest takes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ebkiln.cli.tree_paths import tree_and_suites
from ebkiln.results.policy import Policy
from ebkiln.session.module_tests import ModuleTests, with_module_tests
from ebkiln.session.options import RunOptions
from ebkiln.session.pytest_args import failure_limit
from tests.support.easybuild import EasyBuild
from tests.support.fake_torch import with_run_test, with_torch
from tests.support.runs import Workspace

TESTS = """
    class TestGroup:
        def test_one(self): note("ran")
        @pytest.mark.slow
        def test_one_more(self): pass
    @pytest.mark.parametrize("text", ["a b", "x::y"])
    def test_cases(text, pytestconfig): assert pytestconfig.getoption("--allow")
"""
ALL = ["TestGroup::test_one", "TestGroup::test_one_more", "test_cases[a b]", "test_cases[x::y]"]


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path).add_suites(**{"unit/test_a": TESTS, "test_b": "def test_b(): pass"})
    workspace.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--allow', action='store_true')")
    return workspace


@pytest.mark.parametrize(
    ("arguments", "tests"),
    [
        (["unit/test_a.py::TestGroup::test_one", "tree/unit/test_a.py::test_cases"], [ALL[0], *ALL[2:]]),
        (["unit/test_a.py::test_cases[x::y]", "tree/unit"], ALL),
        (["-m", "slow"], ALL[1:2]),
        (["unit/", "--", "--deselect", "unit/test_a.py::TestGroup"], ALL[2:]),
    ],
)
def test_list_prints_the_selected_tests_and_runs_none(workspace, arguments, tests):
    listed = workspace.run("--list", *arguments)
    assert (listed.status, listed.out.splitlines()) == (0, [f"unit/test_a.py::{test}" for test in tests])
    assert (workspace.notes("ran"), workspace.out.exists()) == ([], False)


def test_list_names_a_suite_that_cannot_be_collected(workspace):
    listed = workspace.add_suites(test_c="import gone").run("--list", "test_b", "test_c")
    assert (listed.status, listed.out) == (1, "test_b.py::test_b\n")
    assert "test_c cannot be collected (ModuleNotFoundError" in listed.err


@pytest.mark.parametrize("kind", ["pytest", "pytorch"])
def test_an_id_in_a_file_without_tests_is_an_error_unless_the_file_skips_itself(workspace, kind):
    suites = {"test_c": "def tset_c(): assert 0\n", "test_d": "raise unittest.SkipTest('no GPU')\n"}
    if kind == "pytorch":
        with_run_test(with_torch(workspace), **suites)
    else:
        workspace.add_suites(**suites)
    assert workspace.run("--list", "test_d.py::test_d", "unit/test_a.py").err == ""

    ran = workspace.run("test_c.py::test_c", "test_d.py::test_d")
    assert "test_c.py has no test named test_c" in ran.out + ran.err and "test_d.py has no" not in ran.out + ran.err
    assert ran.status == {"pytest": 2, "pytorch": 1}[kind]


def test_a_run_keeps_its_ids_markers_and_options_for_pytest(workspace):
    workspace.add_suites(test_b="def test_b(pytestconfig): assert pytestconfig.getoption('--allow') and note('b') > 1")
    ids = ["tree/unit/test_a.py::TestGroup", "tree/test_b.py"]
    first = workspace.run(
        *ids, "--python", sys.executable, "-m", "not slow", "--retries", 0, "--", "--allow", bare=True
    )
    assert first.by_id == {"unit/test_a.py::TestGroup::test_one": "passed", "test_b.py::test_b": "failed"}

    again = workspace.run("--only-failed", bare=True)
    assert (again.status, again.result["counts"]) == (0, {"passed": 1, "flaky": 1})
    report = (again.folder / "report.md").read_text()
    assert "not slow" in report and "--allow" in report
    assert workspace.run("--resume", "-m", "slow", bare=True).status == 2


def test_dash_x_stops_the_whole_run_at_the_first_failure(workspace):
    ran = workspace.run("unit/", "--", "-xq")
    assert (ran.status, ran.result["counts"]) == (1, {"passed": 2, "failed": 1, "not_run": 1})


@pytest.mark.parametrize(
    ("arguments", "limit"), [(["--maxfail", "3"], 3), (["-x", "--maxfail=0"], 0), (["-rx", "-p", "no:xdist"], 0)]
)
def test_the_limit_on_failures_is_read_as_pytest_reads_it(arguments, limit):
    assert failure_limit(arguments) == limit


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "--pdb"], "workers have no terminal"),
        (["--", "--setup-plan"], "run pytest itself"),
        (["test_b", "--", "--allow", "unit/test_a.py"], "unit/test_a.py comes after --, but other tests before it"),
        (["-k", "one", "--", "-k", "two"], "-k is given both before and after --"),
        (["-m", "slow", "--", "-qmnot slow"], "-m is given both before and after --"),
        (["unit/test_a.py::test_case"], "no test named test_case; the nearest is test_cases["),
        (["--", "--no-such"], "unrecognized arguments: --no-such"),
        (["-m", "slow and"], "-m 'slow and' is not a pytest expression"),
    ],
)
def test_a_mistake_in_pytests_options_is_refused(workspace, arguments, message):
    ran = workspace.run(*arguments)
    assert (ran.status, message in ran.err, workspace.out.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("marker", "tree", "suite"),
    [
        ("project/pyproject.toml", "project", "test/nn/test_a.py::test_x"),
        ("project/test/run_test.py", "project/test", "nn/test_a.py::test_x"),
        ("project/test/conftest.py", "project/test", "nn/test_a.py::test_x"),
        ("project/README", "project/test/nn", "test_a.py::test_x"),
    ],
)
def test_the_tree_is_found_from_a_file(tmp_path, monkeypatch, marker, tree, suite):
    monkeypatch.chdir(tmp_path)
    Path("project/test/nn").mkdir(parents=True)
    Path("project/test/nn/test_a.py").touch()
    Path(marker).touch()
    assert tree_and_suites(Path("project/test/nn/test_a.py::test_x"), []) == (tmp_path / tree, [suite])


def test_every_module_that_is_given_is_loaded(tmp_path):
    workspace = Workspace(tmp_path).add_suites(test_a="def test_a(): assert os.environ['A'] == os.environ['B']")
    for name in "AB":
        workspace.write(f"../modules/{name}/1", f"#%Module\nsetenv {name} loaded\n")
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    workspace.env.update(
        LMOD_CMD=EasyBuild(tmp_path / "eb").env["LMOD_CMD"], MODULEPATH=str(tmp_path / "modules"), PATH=path
    )
    assert workspace.run(workspace.tree, "--module", "A/1", "--module", "B/1", "--retries", 0, bare=True).status == 0


@pytest.mark.parametrize("last", ["B", "B/1.2-x", "B/1.2", "Compiler/A/1.2-x/B/1.2-x"])
def test_the_last_module_is_tested_and_one_that_is_not_is_named(tmp_path, monkeypatch, last):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in "AB":
        (tmp_path / name / "easybuild/ebkiln-tests/tree").mkdir(parents=True)
        ModuleTests(f"{name}/1.2-x", [f"test_{name}"]).write(tmp_path / name / "easybuild/ebkiln-tests")
    env = {f"EBROOT{name}": str(tmp_path / name) for name in "AB"}
    options, _ = with_module_tests(
        RunOptions(out=tmp_path, python="python", env=env, module=f"GCC/13,A/1,{last}"), Policy()
    )
    assert options.suites == ["test_B"]
    assert options.warnings == ("The tests of A/1 are not run, since only the last --module is tested.",)


@pytest.mark.parametrize(
    ("words", "offered"),
    [("te", "test"), ("test --only", "--only-failed"), ("image bu", "build"), ("test tr", "tree")],
)
def test_bash_completes_commands_options_and_paths(tmp_path, words, offered):
    (tmp_path / "tree").mkdir()
    script = f"""
        eval "$({sys.executable} -m ebkiln completion bash)"
        COMP_WORDS=(ebkiln {words}); COMP_CWORD={len(words.split())}
        $(complete -p ebkiln | grep -o -- '-F [^ ]*' | cut -c4-) 2>/dev/null; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).split() == [offered]
