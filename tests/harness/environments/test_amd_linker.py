import os
import subprocess

import pytest

from triton_matrix.config.errors import NotRunError
from triton_matrix.environments.linker import linker

COMPILE = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def double(x):
    tl.store(x + tl.arange(0, 64), 2 * tl.load(x + tl.arange(0, 64)))

source = triton.compiler.ASTSource(double, {"x": "*fp32"})
print(triton.compile(source, target=GPUTarget("hip", "gfx942", 64)).asm["hsaco"][1:4].decode())
"""


def test_it_links_a_kernel_for_an_amd_gpu(environment, cache, tmp_path):
    (tmp_path / "compile.py").write_text(COMPILE)
    variables = {**os.environ, "TRITON_HIP_LLD_PATH": str(linker(cache)), "TRITON_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([environment("3.2.0"), tmp_path / "compile.py"], env=variables, text=True)
    assert printed == "ELF\n"


def test_one_that_cannot_be_fetched_is_not_run(spec, indexes, cache):
    with pytest.raises(NotRunError, match=r"set TRITON_HIP_LLD_PATH.*ziglang was not found"):
        linker(cache, spec().indexes)
    assert indexes.requests == ["/pypi/ziglang/"]
