"""`ebkiln known`."""

import random
import sys

import pytest

from ebkiln.cli.main import main
from ebkiln.results import events
from ebkiln.results.model import Outcome, SuiteError, SuiteKey, SuitePhase
from ebkiln.results.policy import KnownFailure, load_known
from ebkiln.results.triage import Explanation, Triage
from tests.support.reports import HOST, PASS, bad, hostile, write_run

TEST = "t.py::test_a"
ARM = {"architecture": "aarch64", "cpu": "Neoverse V2"}
MINE = '# Our list\nformat = 1\n\n[[failure]]  # keep\ntest = "z.py::z"\nreason = "Mine."\n# The end'


@pytest.fixture
def known(tmp_path):
    def add(*runs, reason="Seen."):
        assert main(["known", *map(str, runs), "--into", str(tmp_path / "known.toml"), "--reason", reason]) == 0
        return load_known(tmp_path / "known.toml")

    return add


@pytest.fixture
def run(tmp_path):
    def write(attempt, *more, numpy="2.1.0", recipe=None, **host):
        folder, packages = tmp_path / str(len(list(tmp_path.iterdir()))), events.packages({"numpy": numpy, "a": "1"})
        return write_run(folder, {"t": {TEST: attempt}}, packages, *more, host={**HOST, **host}, recipe=recipe)

    return write


def test_a_real_red_run_passes_with_the_file_and_nothing_is_added_twice(tmp_path, known, capsys):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/test_b.py").write_text("import not_installed\n")
    (tmp_path / "tree/test_a.py").write_text(
        "import os, pytest\ndef test_ok(): pass\ndef test_abort(): os.abort()\n"
        "@pytest.mark.parametrize('word', ['a*', 'ab'])\ndef test_star(word): assert word == 'ab'\n"
    )
    out, file = tmp_path / "run", tmp_path / "known.toml"
    assert main(["test", str(tmp_path / "tree"), "--python", sys.executable, "--retries=0", "--out", str(out)]) == 1
    assert [(entry.name, entry.outcome) for entry in known(out)] == [
        ("test_a.py::test_abort", "crashed"),
        ("test_a.py::test_star[a?]", "failed"),
        ("test_b", "error"),
    ]
    assert "which may excuse other tests: test_a.py::test_star[a?]." in capsys.readouterr().err
    before = file.read_bytes()
    known(out, out / "result.json", reason="Another.")
    assert file.read_bytes() == before and main(["report", str(out), "--known", str(file)]) == 0

    file.write_text(before.decode().replace("reason =", f'packages = ["pytest=={pytest.__version__}"]\nreason ='))
    assert main(["report", str(out), "--known", str(file)]) == 0
    file.write_text(before.decode().replace("reason =", 'packages = ["pytest<3"]\nreason ='))
    assert main(["report", str(out), "--known", str(file)]) == 1
    assert f"applies only to pytest<3, and this run has pytest {pytest.__version__}" in capsys.readouterr().out


@pytest.mark.parametrize("stage", SuitePhase)
def test_the_entry_for_a_suites_own_error_excuses_none_of_its_tests(tmp_path, known, run, capsys, stage):
    def report(folder):
        return main(["report", str(folder), "--known", str(tmp_path / "known.toml")])

    def error(at):
        return events.suite_error(SuiteKey("t"), SuiteError(at, Outcome.CRASHED, "SIGSEGV", host=HOST["name"]))

    red = run(PASS, error(stage))
    assert [(entry.suite, entry.stage) for entry in known(red)] == [("t", stage.value)]
    assert report(red) == 0
    assert [report(run(PASS, error(other))) for other in SuitePhase if other is not stage] == [1]
    capsys.readouterr()
    assert report(run(bad("SIGSEGV")._replace(outcome=Outcome.CRASHED))) == 1
    assert "Stale known failures" in capsys.readouterr().out


@pytest.mark.parametrize("keys", ['suite = "t"\nstage = "setup"', 'test = "t"\nstage = "exit"'])
def test_a_stage_that_cannot_apply_is_refused(tmp_path, run, capsys, keys):
    (tmp_path / "known.toml").write_text(f'[[failure]]\nreason = "Mine."\n{keys}\n')
    assert main(["report", str(run(PASS)), "--known", str(tmp_path / "known.toml")]) == 2
    assert "give a `suite` with collection or exit" in capsys.readouterr().err


def test_the_scope_is_what_the_failing_runs_share(tmp_path, known, run):
    def scopes(*runs):
        (tmp_path / "known.toml").write_text("")
        return [(entry.pytorch, entry.cpu, entry.gpu, *entry.packages) for entry in known(*runs)]

    red = run(bad("x"))
    assert scopes(red) == [("==2.9.1", "AMD EPYC 7742", "NVIDIA A100")]
    assert scopes(red, run(bad("x"), cpu="Xeon [8380]", gpus=[])) == [("==2.9.1", "x86_64", None)]
    assert scopes(red, run(bad("x"), **ARM)) == [("==2.9.1", None, "NVIDIA A100")]
    assert scopes(red, run(PASS, numpy="2.0.0"))[0][3:] == ("numpy==2.1.0",)
    assert scopes(run(bad("x"), recipe="NumPy-2.1.0.eb", gpus=[]))[0][2:] == ("none", "numpy==2.1.0")
    two_cpus = scopes(red, run(bad("x"), cpu="Xeon"), run(PASS, cpu="AMD EPYC 9654"))
    assert [scope[1] for scope in two_cpus] == ["AMD EPYC 7742", "Xeon"]


def test_an_entry_that_also_covers_a_pass_gets_a_warning(tmp_path, known, run, capsys):
    known(run(bad("x")), run(PASS, numpy="2.0.0"))
    assert "also passed" not in capsys.readouterr().err
    (tmp_path / "known.toml").unlink()
    known(run(bad("x")), run(PASS))
    assert "also passed, in a run with the same scope" in capsys.readouterr().err


def test_two_outcomes_of_one_test_make_a_list(known, run):
    [entry] = known(run(bad("x")), run(bad("SIGSEGV", Outcome.CRASHED)))
    assert entry.outcomes == ("failed", "crashed")


def test_the_reason_comes_from_triage_and_without_any_nothing_is_added(tmp_path, known, run, capsys):
    found = events.triage(SuiteKey("t"), TEST, Triage("passes with one thread", Explanation.DIAL, "true"))
    assert main(["known", str(run(bad("x"))), "--into", str(tmp_path / "known.toml")]) == 2
    assert "give --reason" in capsys.readouterr().err and not (tmp_path / "known.toml").exists()
    assert known(run(bad("x"), found), reason="")[0].reason == "Triage: passes with one thread."


@pytest.mark.parametrize(
    "content",
    [MINE.encode(), MINE.replace("\n", "\r\n").encode("utf-8-sig"), MINE.encode("utf-16"), MINE.title().encode()],
    ids=["plain", "BOM and CRLF", "UTF-16", "capitals"],
)
def test_what_the_file_had_stays_byte_for_byte(tmp_path, known, run, content):
    (tmp_path / "real.toml").write_bytes(content)
    (tmp_path / "known.toml").symlink_to("real.toml")
    assert [entry.reason for entry in known(run(bad("x")))] == ["Mine.", "Seen."]
    after = (tmp_path / "real.toml").read_bytes()
    assert after.startswith(content) and after.count(b"\r") in (0, after.count(b"\n"))


def test_a_list_in_one_line_is_extended(tmp_path, known, run):
    (tmp_path / "known.toml").write_text('failure = [{test = "z", reason = "Mine."}]  # keep\n')
    assert known(run(bad("x")))[0] == KnownFailure("Mine.", test="z")
    assert main(["report", str(run(bad("x"))), "--known", str(tmp_path / "known.toml")]) == 0


def test_a_broken_file_is_left_alone(tmp_path, run):
    (tmp_path / "known.toml").write_text("oops")
    assert main(["known", str(run(bad("x"))), "--into", str(tmp_path / "known.toml"), "--reason", "x"]) == 2
    assert (tmp_path / "known.toml").read_text() == "oops"


def test_any_id_and_reason_give_an_entry_that_excuses_its_test(tmp_path, known):
    chance = random.Random(18)
    tests = {f"t.py::t{number}[{hostile(chance)}": bad("x") for number in range(200)}
    folder = write_run(tmp_path / "run", {"t": tests}, host={**HOST, "cpu": " A [b]* "})
    assert len(known(folder, reason=hostile(chance) + "x")) == 200
    assert main(["report", str(folder), "--known", str(tmp_path / "known.toml")]) == 0


def test_a_secret_does_not_reach_the_file(tmp_path, known, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "hunter2-a")
    folder = write_run(tmp_path / "run", {"t": {"t.py::t[hunter2-a]": bad("x")}})
    assert [entry.test for entry in known(folder)] == [entry.test for entry in known(folder)] == ["t.py::t[*]"]
