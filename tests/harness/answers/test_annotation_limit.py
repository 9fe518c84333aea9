import re

from stored_runs import cell, failed, kernel, write


def test_github_gets_ten_errors_and_a_cause_with_many_kernels_crowds_out_no_other(ask, results):
    many = [kernel("crash", "boom", name=f"kernel{number}", line=number) for number in range(1, 13)]
    crashes = [failed(f"test_a.py::test_{each.name}", "crash", "boom", each) for each in many]
    write(results, cell(), *crashes, failed("test_b.py::test_values", location="test_b.py:30"))
    errors = re.findall(r"(?m)^::error .*", ask("report", results, "--format", "github").out)
    assert len(errors) == 10
    assert any("file=test_b.py" in error for error in errors)
