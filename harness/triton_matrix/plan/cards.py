"""Which real GPU, or card, can execute the PTX that Triton compiles for another."""

from collections.abc import Iterable

from triton_matrix_probe.contract.records import Gpu

# From here on, Triton writes PTX for one architecture alone, such as `sm_90a`. It never asks for a family, `sm_100f`.
_FIRST_EXCLUSIVE = 90


def obstacle(target: Gpu, card: Gpu | None) -> str:
    """Why `card` cannot execute the target's code, or "".

    >>> from triton_matrix.config.gpus import find
    >>> obstacle(find("a100"), find("h100")), obstacle(find("h100"), find("b200"))
    ('', 'the b200 cannot run the code for h100: PTX for sm_90a runs only on sm_90')
    """
    if target.vendor != "nvidia":
        return f"only NVIDIA GPUs run each other's code, and {target.id} is not one"
    if card is None or card.vendor != "nvidia":
        return f"this machine has no NVIDIA GPU to run the code for {target.id}"
    opening = f"the {card.id} cannot run the code for {target.id}"
    if _capability(target) > _capability(card):
        return f"{opening}: {card.arch} is older than {target.arch}"
    if _capability(target) >= _FIRST_EXCLUSIVE and target.arch != card.arch:
        return f"{opening}: PTX for {target.arch}a runs only on {target.arch}"
    return ""


def best(target: Gpu, cards: Iterable[Gpu]) -> Gpu | None:
    """Of those that can, the one that holds most of what the target does, and then the one that is most like it.

    If none can, it is the newest, whose obstacle says the most.
    """

    def merit(card: Gpu) -> tuple[object, ...]:
        if obstacle(target, card):
            return False, _capability(card), card.id
        sizes = ("shared_bytes", "memory_bytes", "processors")
        holds = [min(getattr(card, size), getattr(target, size)) for size in sizes]
        return True, holds, -_capability(card), card.id

    return max((card for card in cards if card.vendor == "nvidia"), key=merit, default=None)


def _capability(gpu: Gpu) -> int:
    return int(gpu.arch.removeprefix("sm_"))
