"""Links to views of the page, in the form that scripts/address.js reads."""

from urllib.parse import urlencode

from triton_matrix.results.merging import Matrix, MergedCell


def of(**state: str) -> str:
    """
    >>> of(test="a.py::test[x & y]", open="")
    '#test=a.py%3A%3Atest%5Bx+%26+y%5D'
    """
    return "#" + urlencode({name: value for name, value in state.items() if value}, errors="replace")


def of_test(test: str, cell_name: str) -> str:
    """All results of `test`, with the one in that cell open."""
    return of(test=test, open=f"{cell_name} {test}" if cell_name else "")


def cell_names(matrix: Matrix) -> dict[MergedCell, str]:
    return {cell: f"{matrix.name(cell.toolchain)} {cell.about.gpu} {cell.about.evidence}" for cell in matrix.cells}
