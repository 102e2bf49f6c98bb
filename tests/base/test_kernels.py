import os
import subprocess
import sys

CALLER = """
from skdigest._base.kernels import compile_kernel
from family.callee import offset

@compile_kernel
def total(x):
    return x + offset()
"""
CALLEE = """
from skdigest._base.kernels import compile_kernel

@compile_kernel
def offset():
    return {}
"""
PROGRAM = """
from family.caller import total
print(total(10), sum(total.stats.cache_hits.values()))
"""


def test_changed_callee_invalidates_the_cached_caller(tmp_path):
    def run_program():
        # Without -B, Python's own cache can miss an edit within one second.
        command = [sys.executable, "-B", "-c", PROGRAM]
        paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.check_output(command, env=os.environ | paths).split()

    (family := tmp_path / "family").mkdir()
    (family / "caller.py").write_text(CALLER)
    (family / "callee.py").write_text(CALLEE.format(1))
    assert run_program() == [b"11", b"0"]
    (family / "unrelated.py").write_text("x = 1")
    assert run_program() == [b"11", b"1"]
    (family / "callee.py").write_text(CALLEE.format(2))
    assert run_program() == [b"12", b"0"]
