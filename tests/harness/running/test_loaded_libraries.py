"""Results do not merge across an edit to code that the suite finds by a path which it computes."""

import shutil

import pytest

from triton_matrix.config.errors import UsageError
from triton_matrix.results import merging

SUITE = """
import pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "vendored"))

def test_it():
    import sizes.small
"""


def test_an_edit_refuses_the_merge(new_project):
    project = new_project()
    project.write("test_it.py", SUITE)
    library, before = project.root.parent / "vendored" / "sizes", project.root.parent / "before"
    library.mkdir(parents=True)
    (library / "__init__.py").touch()
    (library / "small.py").write_text("SIZE = 16")
    project.run(gpu="h100,h800")
    shutil.copytree(project.out, before)
    assert [list(cell.runs[0].end.libraries) for cell in merging.load([before]).cells] == [
        ["sizes/__init__.py", "sizes/small.py"]
    ] * 2
    (library / "small.py").write_text("SIZE = 24")
    project.run()
    with pytest.raises(UsageError, match=r"versions of the library sizes/small\.py"):
        merging.load([before, project.out])
