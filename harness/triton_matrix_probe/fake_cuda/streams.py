"""Streams, events and graphs of a GPU on which everything is over as soon as it is asked for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt import timings
from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, Mark, mark_of, names_gpu, state
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.scalars import UnknownFloat

_StreamBase, _EventBase = internals.stream_and_event_bases()
_TorchsEvent = torch.Event
_handles = itertools.count()


def unknown_time() -> float:
    timings.note_given()
    if attempt.current().tier.computes_values:
        attempt.current().guess_log.unreliable = "it measures time on a GPU, and the interpreter has none"
        return 1.0
    return UnknownFloat(guesses.choose((1.0,), guesses.asker()))


def wait() -> None:
    """The host waits for the GPU. So no benchmark or autotuner can run while a graph is captured."""
    if state.captured is not None:
        platform = "HIP" if torch.version.hip else "CUDA"
        raise RuntimeError(f"{platform} error: operation not permitted when stream is capturing")


def wait_for(tensor: Any) -> None:
    """The host is about to read its values."""
    if state.captured is not None and not state.hidden:
        mark = mark_of(tensor)
        if mark.gpu and not mark.place_is_inferred and tensor.numel():
            wait()


class _Finished:
    device = GPU

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any, **kwargs: Any) -> None:
        pass


class Event(_Finished, _EventBase):  # type: ignore[misc, valid-type]
    wait = record = _Finished.synchronize

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self.cuda_event, self._is_timed = next(_handles), enable_timing

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._is_timed and end_event._is_timed):
            raise RuntimeError("Both events must be created with argument 'enable_timing=True'.")
        return unknown_time()


class _AnyEvent(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, (_TorchsEvent, Event))

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, (_TorchsEvent, Event))


class EventOfAnyDevice(_TorchsEvent, metaclass=_AnyEvent):  # type: ignore[misc, valid-type]
    """Stands in for `torch.Event`."""

    def __new__(cls, device: Any = None, **options: Any) -> Any:
        return Event(**options) if device is None or names_gpu(device) else _TorchsEvent(device, **options)


class Stream(_Finished, _StreamBase):  # type: ignore[misc, valid-type]
    device_index = priority = 0
    wait_event = wait_stream = _Finished.synchronize

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return internals.new_stream(cls, HOST)

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.cuda_stream, self.priority = next(_handles), priority
        self._outer: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return (0, -1) if torch.version.hip else (0, -3)

    def synchronize(self) -> None:
        if self is current_stream():
            wait()

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def __enter__(self) -> Stream:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(self._outer.pop())


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.cuda_stream = stream_ptr


default_stream = Stream()


def current_stream(device: Any = None) -> Stream:
    return state.stream or default_stream


@contextmanager
def using(stream: Stream | None) -> Iterator[None]:
    outer = current_stream()
    set_stream(stream or outer)
    try:
        yield
    finally:
        set_stream(outer)


def set_stream(stream: Stream) -> None:
    state.stream = stream


class CUDAGraph:
    """Its work runs once, while it is captured. A replay only makes what that wrote unknown."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._written: list[Mark] | None = None

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        if attempt.current().tier.computes_values:
            guesses.give_up("the interpreter cannot capture a CUDA graph")
        if current_stream() is default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        state.captured = self._written = []

    def capture_end(self) -> None:
        state.captured = None
        self.replay()

    def replay(self) -> None:
        if self._written is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        for mark in self._written:
            if mark.gpu:
                mark.forget_values()

    def pool(self) -> tuple[int, int]:
        return (0, 0)

    def reset(self, *args: Any) -> None:
        pass

    instantiate = register_generator_state = enable_debug_mode = reset


@contextmanager
def graph(cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, *args: Any, **kwargs: Any) -> Iterator[None]:
    with using(stream or Stream()):
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()
