"""The registers that tell a thread where it is."""

from __future__ import annotations

import math

import numpy as np

from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.lanes import WARP, Array
from triton_matrix_probe.emulator.launches import Launch


class SpecialRegisters:
    def __init__(self, launch: Launch, clusters: Array) -> None:
        size = math.prod(launch.cluster)
        thread = np.arange(math.prod(launch.block))[None]
        rank = np.tile(np.arange(size), len(clusters))[:, None] if size > 1 else np.zeros((1, 1), np.int64)
        cluster = np.unravel_index(clusters.repeat(size), launch.clusters, order="F")
        cluster = tuple(axis[:, None] for axis in cluster)
        within = _coordinates(rank, launch.cluster)
        vectors = {
            "%tid": _coordinates(thread, launch.block),
            "%ntid": launch.block,
            "%ctaid": [outer * extent + inner for outer, extent, inner in zip(cluster, launch.cluster, within)],
            "%nctaid": launch.grid,
            "%clusterid": cluster,
            "%nclusterid": launch.clusters,
            "%cluster_ctaid": within,
            "%cluster_nctaid": launch.cluster,
        }
        lane = thread % WARP
        self._values = {
            **{f"{name}.{axis}": value for name, vector in vectors.items() for axis, value in zip("xyz", vector)},
            "%laneid": lane,
            "%warpid": thread // WARP,
            "%cluster_ctarank": rank,
            "%cluster_nctarank": size,
            "%dynamic_smem_size": launch.shared_bytes,
            "%lanemask_eq": 1 << lane,
            "%lanemask_lt": (1 << lane) - 1,
            "%lanemask_le": (2 << lane) - 1,
            "%lanemask_ge": -(1 << lane),
            "%lanemask_gt": -(2 << lane),
            "WARP_SZ": WARP,
        }

    def read(self, name: str) -> Array:
        if name not in self._values:
            raise CannotEmulate(f"the emulator lacks {name}")
        values = np.atleast_2d(self._values[name]).astype(np.uint32)
        return values[:1, :1] if (values == values.flat[0]).all() else values


def _coordinates(index: Array, extents: tuple[int, int, int]) -> tuple[Array, Array, Array]:
    x, y, _ = extents
    return index % x, index // x % y, index // (x * y)
