"""triton-matrix, for which even the smallest suite is large enough to take samples of."""

import sys

from triton_matrix.cli.main import main
from triton_matrix.running import capacity
from triton_matrix.running.workload import Workload

Workload.is_large = lambda *_: True
capacity._RUNNER_BYTES = 0  # A test waits for the sample's runner, which must not wait for memory.
sys.exit(main())
