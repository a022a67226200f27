"""`python -m gmac_dist`, the same as `gmac`."""

import os
import sys

# Python puts the current folder first on the import path, and it may be someone else's run.
if sys.path[0] == os.getcwd():  # noqa: PTH109
    del sys.path[0]

from gmac_dist.cli import main

sys.exit(main())
