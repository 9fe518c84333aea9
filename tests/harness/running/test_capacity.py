import asyncio

import pytest

from triton_matrix.running import capacity as capacity_module
from triton_matrix.running.capacity import Capacity, Priority, free_memory

GIB = 1 << 30


@pytest.fixture(autouse=True)
def measured_once(monkeypatch):
    """The compiles here take no memory, so after a stall a second measurement would find room for more."""
    monkeypatch.setattr(capacity_module, "_SETTLING_SECONDS", float("inf"))


def most_at_once(cores, free, alone=()):
    running, seen = set(), []

    async def compile_one(capacity, number):
        async with capacity.compile_slot(lambda: Priority(3), alone=number in alone):
            running.add(number)
            await asyncio.sleep(0.001)
            seen.append(set(running))
            running.remove(number)

    async def main():
        capacity = Capacity(cores, lambda: free)
        await asyncio.gather(*(compile_one(capacity, number) for number in range(20)))

    asyncio.run(main())
    assert len(seen) == 20
    assert all(len(together) == 1 for together in seen if together & set(alone))
    return max(map(len, seen))


@pytest.mark.parametrize(("cores", "free", "expected"), [(4, 64 * GIB, 4), (16, 3.5 * GIB, 3), (16, 0, 1)])
def test_compiles_queue_for_cores_and_for_memory(cores, free, expected):
    assert most_at_once(cores, free) == expected


def test_a_compile_that_was_killed_gets_the_machine_to_itself():
    assert most_at_once(4, 64 * GIB, alone=[2, 11]) == 4


def test_a_slot_goes_to_the_lowest_priority_as_it_stands_then():
    priorities = {
        "at work": Priority(3),
        "late": Priority(3),
        "as late": Priority(3),
        "other work": Priority(2, after_compiles=True),
        "early": Priority(2, rank=(5,)),
        "raised": Priority(3),
    }
    served = []

    async def ask(capacity, name):
        async with capacity.compile_slot(lambda: priorities[name]):
            await asyncio.sleep(0)
            priorities["raised"] = Priority(1)
            served.append(name)

    async def main():
        capacity = Capacity(1, lambda: 64 * GIB)
        await asyncio.gather(*(ask(capacity, name) for name in priorities))

    asyncio.run(main())
    assert served == ["at work", "raised", "early", "other work", "late", "as late"]


@pytest.mark.parametrize(("step", "starts"), [(2, True), (3, False)])
def test_a_runner_waits_only_for_the_compiles_of_its_own_step_and_earlier(step, starts):
    async def hold(slot, began):
        async with slot:
            began.set()
            await asyncio.Event().wait()

    async def main():
        capacity = Capacity(1, lambda: 64 * GIB)
        first, second = asyncio.Event(), asyncio.Event()
        tasks = [asyncio.create_task(hold(capacity.runner_slot(lambda: Priority(3)), first))]
        await first.wait()
        tasks += [asyncio.create_task(hold(capacity.compile_slot(lambda: Priority(3)), first)) for _ in range(2)]
        tasks.append(asyncio.create_task(hold(capacity.runner_slot(lambda: Priority(step)), second)))
        await asyncio.sleep(0)
        capacity.admit()
        await asyncio.sleep(0)
        return second.is_set()

    assert asyncio.run(main()) == starts


def test_a_limit_on_an_enclosing_control_group_counts(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    for name, text in {"max": "1000", "current": "900", "stat": "anon 600\ninactive_file 300"}.items():
        (tmp_path / f"job/memory.{name}").write_text(text)
    (tmp_path / "job/step/memory.max").write_text("max")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert free_memory(tmp_path, tmp_path / "cgroup") == 400
