"""triton-matrix for a suite that waits for a second runner, which must then not wait for memory."""

import sys

from triton_matrix.cli.main import main
from triton_matrix.running import capacity

capacity._RUNNER_BYTES = 0
sys.exit(main())
