"""On torch's real class, which the fake card replaces. The change is for good, so this has a process of its own."""

import torch

from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.tiers import disguise

T4 = Gpu("t4", "Tesla T4", "nvidia", "sm_75", shared_bytes=65536, processors=40, memory_bytes=15 << 30)
H100 = Gpu("h100", "NVIDIA H100", "nvidia", "sm_90", shared_bytes=232448, processors=132, memory_bytes=80 << 30)


def test_torchs_own_functions_answer_for_the_target(monkeypatch):
    from torch.cuda import get_device_capability, get_device_name

    device.pretend(T4)
    disguise.put_on(T4, H100)
    assert not torch.cuda.is_initialized()

    of_no_device = torch._C._CudaDeviceProperties.__new__(torch._C._CudaDeviceProperties)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device=None: of_no_device)
    assert (get_device_name(), get_device_capability()) == ("Tesla T4", (7, 5))
    assert (of_no_device.multi_processor_count, of_no_device.total_memory) == (40, 15 << 30)
    assert "Tesla T4" in repr(of_no_device)
