"""What `import xgboost` finds in a worker process, whose search path inherits this folder."""

import importlib.util
import os
import sys

# The import returns whichever module has this name in `sys.modules` at the end.
del sys.modules[__name__]

if importlib.util.find_spec("fastimpl"):
    importlib.import_module("fastimpl").install()
else:
    # The program has started another environment's Python, which keeps its own XGBoost.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    importlib.import_module("xgboost")
