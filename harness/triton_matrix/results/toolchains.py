"""A row of the table: one build of Triton with one torch."""

from collections.abc import Collection
from dataclasses import dataclass

from triton_matrix.config.versions import version_order
from triton_matrix_probe.contract.records import Cell


@dataclass(frozen=True)
class Toolchain:
    triton: str
    torch: str
    distribution: str
    build: str

    @classmethod
    def of(cls, cell: Cell) -> "Toolchain":
        return cls(cell.triton, cell.torch, cell.triton_distribution, cell.triton_build)

    @property
    def order(self) -> tuple[object, ...]:
        return version_order(self.triton), version_order(self.torch), self.distribution, self.build

    def triton_name(self, among: Collection["Toolchain"]) -> str:
        """Its Triton's version, with the build where nothing else tells it from another of `among`."""
        twins = [other for other in among if (other.triton, other.torch) == (self.triton, self.torch)]
        return f"{self.triton}@{self.build[:8]}" if len(twins) > 1 and self.build else self.triton
