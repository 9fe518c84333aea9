import sys

from triton_matrix.cli.main import main

sys.exit(main())
