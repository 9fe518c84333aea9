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


def test_a_suites_share_of_the_memory_is_of_the_targets(monkeypatch):
    of_card, at_start = [1.0], []
    monkeypatch.setattr(torch._C, "_cuda_setMemoryFraction", lambda fraction, device: of_card.append(fraction))
    monkeypatch.setattr(torch._C, "_cuda_getMemoryFraction", lambda device: of_card[-1])
    monkeypatch.setattr(torch.cuda, "_lazy_call", at_start.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda.memory, "_lazy_init", lambda: None)
    disguise.put_on(T4, H100)

    (cap,) = at_start
    cap()
    assert (of_card[-1], torch.cuda.get_per_process_memory_fraction()) == (15 / 80, 1.0)
    torch.cuda.set_per_process_memory_fraction(0.5)
    assert (of_card[-1], torch.cuda.get_per_process_memory_fraction()) == (7.5 / 80, 0.5)
