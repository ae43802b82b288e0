import subprocess
import sys


def test_load_ext_switches_ipython(switched_off, tmp_path):
    plain = switched_off | {"IPYTHONDIR": str(tmp_path)}

    def library(first_line):
        cell = f"{first_line}\nimport sys; print(getattr(sys.modules.get('xgboost'), 'train', 0))"
        command = [sys.executable, "-m", "IPython", "-c", cell]
        return subprocess.check_output(command, env=plain, text=True)

    assert "function train" in library("%load_ext fastimpl")
    assert "function train" not in library("import fastimpl")
