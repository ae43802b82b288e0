import os
import subprocess
import sys

from fastimpl.dropin.switch import SEARCH_PATH


def test_load_ext_switches_ipython(tmp_path):
    folders = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != SEARCH_PATH]
    plain = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "IPYTHONDIR": str(tmp_path)}

    def library(first_line):
        cell = f"{first_line}\nimport sys; print(getattr(sys.modules.get('xgboost'), 'train', 0))"
        command = [sys.executable, "-m", "IPython", "-c", cell]
        return subprocess.check_output(command, env=plain, text=True)

    assert "function train" in library("%load_ext fastimpl")
    assert "function train" not in library("import fastimpl")
