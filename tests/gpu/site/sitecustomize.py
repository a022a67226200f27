"""With this folder on PYTHONPATH, every process that imports gmac_dist gets the stand-in GPU."""

import atexit
import sys
from importlib import import_module
from pathlib import Path


class _Hook:
    def find_spec(self, name, path=None, target=None):
        if name == "gmac_dist":
            sys.meta_path.remove(self)
            sys.path.append(str(Path(__file__).parent.parent))
            self.installed = import_module("stand_in").installed()
            self.installed.__enter__()
            atexit.register(self.installed.__exit__, None, None, None)


sys.meta_path.insert(0, _hook := _Hook())
