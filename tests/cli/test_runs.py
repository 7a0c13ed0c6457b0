"""`ebkiln runs`, and the names that a RUN may have."""

import json
import re
import shutil
import sys

import pytest

from ebkiln.cli.main import main
from tests.support.imports import CAPTURED


@pytest.fixture
def ebkiln(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EASYBUILD_PREFIX", str(tmp_path / "eb"))
    for name in ("EBKILN_RUNS", "MODULEPATH"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr()) if status == 2 else capsys.readouterr().out

    return run


def install(prefix, module, tested):
    root, file = prefix / "software" / module, prefix / "modules/all" / f"{module}.lua"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f'whatis([==[A test]==])\n\nlocal root = "{root}"\n')
    if tested:
        shutil.copytree(tested, root / "easybuild/ebkiln-run")


def test_the_runs_of_commands_of_eb_and_of_this_folder_are_listed(ebkiln, tmp_path):
    assert (ebkiln("runs"), json.loads(ebkiln("runs", "--json"))) == ("", [])
    assert "no latest run" in ebkiln("report", "latest", status=2)
    ebkiln("import", CAPTURED / "hang", "--out", "eb/ebkiln-runs/old", status=1)
    ebkiln("import", CAPTURED / "flaky", "--out", "mine")
    ebkiln("import", CAPTURED / "all_pass")
    (tmp_path / "ebkiln-runs/torn").mkdir()
    (tmp_path / "ebkiln-runs/torn/journal.jsonl").write_text("torn\n")
    listed = json.loads(ebkiln("runs", "--json"))
    assert [row["verdict"] for row in listed] == ["passed", "passed", "failed", "unreadable"]
    assert re.fullmatch(r"[\d-]+ \d\d:\d\d +.*/hang +\S* *failed +eb/ebkiln-runs/old", ebkiln("runs").splitlines()[3])
    assert ebkiln("report", "latest") == ebkiln("report", listed[0]["path"])

    # After a kill, result.json may be older than the journal.
    with (tmp_path / "mine/journal.jsonl").open("a") as journal:
        journal.write('{"event": "plan", "suites": ["more"]}\n')
    assert json.loads(ebkiln("runs", "--json"))[1]["verdict"] == "inconclusive"


def test_installed_modules_are_listed_and_serve_as_runs(ebkiln, tmp_path):
    ebkiln("import", CAPTURED / "hang", "--out", "red", status=1)
    for module, tested in (("torchy/1.0", "red"), ("MPI/GCC/torchy/2.0", "red"), ("zlib/1.3", None)):
        install(tmp_path / "eb", module, tested)
    listed = json.loads(ebkiln("runs", "--installed", "--json"))
    assert [row["verdict"] for row in listed] == ["failed", "failed", "untested"]
    assert re.search(r"torchy/1.0 +failed: suites test_hb_hang, \d+ tests", ebkiln("runs", "--installed"))
    assert "torchy/1.0" in ebkiln("report", "red", "--baseline", "torchy/1.0", "--format=json")
    assert ebkiln("report", "torchy/2.0", status=1).startswith("# FAILED")
    assert "give one of" in ebkiln("report", "torchy", status=2)
    assert "holds no run of ebkiln's" in ebkiln("report", "zlib", status=2)
    assert "see `ebkiln runs`" in ebkiln("report", "nothing/1.0", status=2)


@pytest.mark.parametrize("name", ["latest", "red", "red/result.json", "torchy/1.0"])
def test_the_latest_baseline_is_never_the_run_that_is_judged(ebkiln, tmp_path, name):
    ebkiln("import", CAPTURED / "all_pass", "--out", "green")
    ebkiln("import", CAPTURED / "hang", "--out", "red", status=1)
    install(tmp_path / "eb", "torchy/1.0", "red")
    report = ebkiln("report", name, "--baseline=latest", "--format=json", status=1)
    assert json.loads(report)["policy"]["baseline"]["name"] == "green"


def test_every_report_says_what_was_tested_when_and_how(ebkiln, tmp_path):
    tree = tmp_path / "my tests/tree"
    tree.mkdir(parents=True)
    (tree / "test_a.py").write_text(
        "import os\n"
        "def test_long(): raise AssertionError('\\nNot equal\\n' + 'x' * 400 + '\\nthe ' + 'end')\n"
        "def test_shaky():\n"
        f"    if not os.path.exists({str(tmp_path / 'seen')!r}): os.mkdir({str(tmp_path / 'seen')!r}); 1 / 0\n"
    )
    ebkiln("test", tree, "--python", sys.executable, "--retries=1", "--out", "run", status=1)
    today = json.loads(ebkiln("runs", "--json"))[0]["date"][:10]
    comment = ebkiln("report", "run", "--pr=1", "--repo=a/b", "--dry-run", status=1)
    for report in [
        *(ebkiln("report", "run", f"--format={form}", status=1) for form in ("md", "junit", "json")),
        comment,
    ]:
        for words in (today, "ebkiln test ", "--retries=1", "/tree", "ZeroDivisionError"):
            assert words in report
    assert f"the tests in {tree}" in ebkiln("report", "run", "--format=html", status=1)
    assert "Nothing was built; tests passed in 0 out of 1 run" in comment and "Build succeeded" not in comment
    assert str(tmp_path) not in comment and "my tests" not in comment and "--only-failed" not in comment

    # A run that is continued is not its own baseline.
    assert "no latest run" in ebkiln("test", "--out=run", "--only-failed", "--baseline=latest", status=2)
