"""A result.json serves as a run: a whole one, one of release 0.1.0, and the shortened one of a published report."""

import json
import random
from pathlib import Path

import pytest

from ebkiln.cli.main import main
from ebkiln.judge.verdict import judge
from ebkiln.judge.waivers import as_baseline
from ebkiln.report import attachments
from ebkiln.report.json import render_json
from ebkiln.results.folder import read_run
from ebkiln.results.model import Attempt, Outcome
from ebkiln.results.redaction import Redactor
from ebkiln.results.result_file import read_run_or_result
from tests.support.reports import PASS, bad, judged, write_run

RELEASED = sorted((Path(__file__).resolve().parents[1] / "data/release-0.1.0/runs").glob("*/result.json"))


def rendered(run):
    return "".join(render_json(run, judge(run, run.policy)))


@pytest.mark.parametrize("stored", RELEASED, ids=lambda path: path.parent.name)
def test_a_result_says_what_its_run_says(tmp_path, stored):
    run = read_run(stored.parent)
    (tmp_path / "result.json").write_text(rendered(run))
    assert json.loads(rendered(read_run_or_result(tmp_path / "result.json"))) == json.loads(rendered(run))

    old = read_run_or_result(stored)
    assert judge(old, old.policy).status == json.loads(stored.read_text())["verdict"]["status"]
    assert as_baseline(old, "").bad == as_baseline(run, "").bad


@pytest.mark.parametrize(("room", "packed"), [(200_000, False), (20_000, True), (2_000, True)])
def test_the_published_result_of_a_large_run_is_a_baseline(tmp_path, monkeypatch, capsys, room, packed):
    chance = random.Random(18)
    kinds = [PASS] * 30 + [Attempt(Outcome.SKIPPED), [bad("once"), PASS], [], bad("AssertionError: 1", trace="x" * 999)]
    tests = {f"t.py::test_{number}": chance.choice(kinds) for number in range(5_000)}
    tests["t.py::test_disk"] = bad("OSError: [Errno 28] No space left on device")
    run = judged(write_run(tmp_path / "run", {"t": tests, "fine": {"fine.py::test": PASS}}))
    monkeypatch.setattr(attachments, "LARGEST_FILE", room)
    published = tmp_path / "result.json"
    published.write_text(attachments.render_bundle([run], Redactor())["result.json"])

    assert ("packed" in json.loads(published.read_text())) == packed
    again = read_run_or_result(published)
    assert as_baseline(again, "") == as_baseline(run.run, "") and as_baseline(again, "").of_machine
    assert (+again.counts, again.suite_counts) == (+run.run.counts, run.run.suite_counts)
    assert main(["compare", str(published), str(tmp_path / "run"), "--json"]) == 0
    assert '"new": []' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:-200], "not a whole result.json"),
        (lambda text: "[]", "not a whole result.json"),
        (lambda text: "[" * 100_000, "not a whole result.json"),
        (lambda text: text.replace('"suites": [', '"packed": "AAAA", "suites": ['), "not a whole result.json"),
        (lambda text: text.replace('"seconds": 0.5', '"seconds": "long"'), "not a whole result.json"),
        (lambda text: json.dumps({**json.loads(text), "seconds": float("nan")}), "not a whole result.json"),
        (lambda text: text.replace('"counts":', '"other":'), "not a whole result.json"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade ebkiln"),
        (lambda text: text.replace('"failed": 2', '"failed": 3'), "the tests that it counts"),
        (lambda text: f'{{"format": 1, "runs": [{text}]}}', "several runs"),
    ],
)
def test_a_file_that_is_no_result_gets_one_sentence(tmp_path, capsys, change, words):
    (tmp_path / "result.json").write_text(change(rendered(read_run(write_run(tmp_path / "run")))))
    assert main(["report", str(tmp_path / "result.json")]) == 2
    assert words in capsys.readouterr().err


def test_a_result_that_was_saved_on_windows_or_reformatted_is_read(tmp_path, capsys):
    text = json.dumps(json.loads(rendered(read_run(write_run(tmp_path / "run")))), indent=4, sort_keys=True)
    (tmp_path / "theirs.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert main(["report", str(tmp_path / "theirs.json")]) == 1
    assert "--only-failed" not in capsys.readouterr().out
