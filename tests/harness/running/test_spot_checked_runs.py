import copy
import json
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy("sample_spot_checked.py")
    project.spot_checks = []
    project.run()
    return project


def command(project, *words):
    return subprocess.run([sys.executable, *project.program, *words], capture_output=True, text=True).stdout


def report(project):
    return json.loads(command(project, "report", project.out, "--format", "json"))


def test_verdicts(project):
    assert {test: result.kind or result.status for test, result in project.results().items()} == {
        "test_buckets[-256]": "miscompile",
        "test_buckets[256]": "pass",
        "test_buckets[-64]": "miscompile",
        "test_known_indices": "pass",
        "test_computed_indices": "pass",
        "test_more_elements_than_int32_counts": "device-fault",
        "test_a_graph_gets_its_indices_later": "pass",
        "test_guessed_size": "pass",
        "test_known_to_be_wrong": "inconclusive",
    }


def test_the_cause_names_the_configs_and_the_first_wrong_store(project):
    assert "only with WIDTH >= 8" in project.printed
    assert "miscompile: bucket: program (0, 0, 0) leaves" in project.printed
    assert "in element 1 of out, where its source gives" in project.printed


def test_the_sources_own_fault_names_its_line(project):
    message = project.results()["test_more_elements_than_int32_counts"].message
    assert "a store at byte -2147483648 of out" in message
    assert message.endswith("test_spot_checked.py:24")


def test_the_reports_count_the_configs(project):
    reason = "its sizes or indices are unknown"
    doubt = "its check finds a fault, but its test has no verdict or fails for another reason"
    assert report(project)["spot_checks"] == {"configs": 10, "checked": 8, "unchecked": {reason: 1, doubt: 1}}
    assert "8 of 10 configs spot-checked (80%)." in project.printed
    assert f"1 config: {reason}" in project.printed


def test_the_script_for_a_gpu_shows_the_wrong_element(project, new_project):
    cause = next(each["id"] for each in report(project)["causes"] if each["kind"] == "miscompile")
    elsewhere = new_project()
    command(project, "reproduce", project.out, cause, "--out", elsewhere.root)
    elsewhere.write(
        "test_script.py", f"import runpy\ndef test_it(): runpy.run_module('reproduce_{cause}', None, '__main__')"
    )
    assert "element 1 is" in elsewhere.run(on="emulator")["test_it"].message


def test_a_rerun_checks_nothing_again_and_the_flag_turns_them_off(project, tmp_path):
    def stored():
        return {file: file.stat().st_ino for file in (project.cache / "store").glob("*/*")}

    before, table, again = stored(), project.table(), copy.copy(project)
    again.out = tmp_path / "out"
    again.run()
    assert (stored(), again.table()) == (before, table)
    assert {result.status for result in again.run("--no-spot-checks").values()} == {"pass", "inconclusive"}
    assert report(again)["spot_checks"] is None
