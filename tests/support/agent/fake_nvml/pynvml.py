"""First on a new process's path, it gives that process the real pynvml over a fake driver."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:] = [each for each in sys.path if Path(each) != HERE]
del sys.modules["pynvml"]
import_module("pynvml")  # Python hands the importer whatever is in `sys.modules` at the end.
runpy.run_path(str(HERE.parent / "fake_driver.py"))["DriverOfProcess"]()
