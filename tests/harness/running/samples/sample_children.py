"""The cases that fork before CUDA has started come first."""

import gc
import multiprocessing
import os
import struct
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from little_kernels import chained_dots, increment, ones, products

SIZES = pytest.mark.parametrize("size", [64, 48])


def launch(size, x=None):
    out = ones(64)
    increment[(1,)](ones(64) if x is None else x, out, size)
    assert torch.equal(out, ones(64) * 2)


def too_deep():
    factors = ones(4, 64, 128, dtype=torch.float16)
    products[(1,)](factors, factors, ones(64, 64), 4, num_stages=10)


def abort():
    chained_dots[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64), num_warps=8)


def python(call, *flags, **options):
    command = [sys.executable, *flags, "-c", f"from test_children import *; {call}"]
    return subprocess.run(command, text=True, **{"check": True, **options})


def in_process(method, work, *arguments):
    child = multiprocessing.get_context(method).Process(target=work, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


@SIZES
def test_fork(size):
    in_process("fork", launch, size)


def test_fork_with_too_deep_a_kernel():
    in_process("fork", too_deep)


def test_abort_that_nobody_checks():
    child = multiprocessing.get_context("fork").Process(target=abort)
    child.start()
    child.join()


def test_forked_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(launch, [64, 64, 64])


def test_fork_leaves_its_parents_garbage():
    def cycle():
        pass

    def collect():
        gc.collect()
        assert garbage() and gc.isenabled()

    garbage = weakref.ref(cycle)
    gc.collect()  # now only a full collection frees it
    cycle.itself = cycle
    cycle = None
    in_process("fork", collect)
    assert gc.isenabled()


def test_fork_after_cuda_has_started():
    launch(64)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="Cannot re-init"):
        pool.apply(launch, [64])


@SIZES
def test_data_loader(size):
    for batch in torch.utils.data.DataLoader(torch.ones(2, 100_000), num_workers=1):
        assert batch.sum() == 100_000
        launch(size, batch[0, :64].cuda())


@SIZES
def test_thread(size):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(launch, [size] * 3))


def test_abort_in_a_thread():
    thread = threading.Thread(target=abort)
    thread.start()
    thread.join()


def test_subprocess_with_a_path_of_its_own(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    python("launch(64); import sitecustomize; assert sitecustomize.MINE", env=variables)


def test_spawn_with_a_tensor():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(launch, 64, ones(64)).result()


def test_nested_pytest():
    subprocess.run([sys.executable, "-m", "pytest", f"{__file__}::test_thread[48]"], check=True)


def test_error_in_a_child():
    python("launch(64); None.shape")


def test_value_from_a_child():
    call = "out = ones(64); increment[(1,)](ones(64), out, 64); torch.save(out.cpu(), 'out.pt')"
    python(call)
    assert Path("out.pt").read_bytes().count(struct.pack("f", 2)) >= 64


@pytest.mark.parametrize("how", ["-I", "cleared", "shell"])
def test_out_of_reach(how):
    launch(64)
    if how == "-I":
        subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)
    if how == "cleared":
        subprocess.run([sys.executable, "-c", "raise SystemExit(1)"], check=True, env={})
    if how == "shell":
        os.system("true && PYTHONPATH=. python -c pass")


def test_certain_failure_beside_one_out_of_reach():
    subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)
    launch(48)


def test_programs_that_need_no_gpu():
    subprocess.run([sys.executable, "-c", "import sys; assert 'torch' not in sys.modules", "-I"], check=True)
    subprocess.run(["true"], env={}, check=True)
    launch(64)
