import sys

from triton_matrix.cli import main

sys.exit(main())
