from hypothesis import given, settings
from hypothesis import strategies as st

from triton_matrix.selection.shards import file_of, split

TESTS = st.builds("test_{}.py::test[{}]".format, st.integers(0, 6), st.integers(0, 30))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(TESTS, unique=True), st.dictionaries(TESTS, st.integers(0, 10**6)), st.integers(1, 9), st.randoms())
def test_every_test_lands_in_one_shard_whatever_order_a_machine_collects_in(tests, costs, count, random):
    parts = split(tests, costs, count)
    assert len(parts) == count
    assert sorted(test for part in parts for test in part) == sorted(tests)
    assert split(random.sample(tests, len(tests)), dict(reversed(costs.items())), count) == parts


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TESTS, st.integers(1, 1000), min_size=1), st.integers(1, 6))
def test_only_a_file_that_outweighs_a_shard_is_split(costs, count):
    parts = split(costs, costs, count)
    for file in set(map(file_of, costs)):
        if sum(cost for test, cost in costs.items() if file_of(test) == file) * count <= sum(costs.values()):
            assert sum(file in map(file_of, part) for part in parts) == 1


def test_one_large_file_is_spread_evenly():
    costs = {f"test_a.py::test[{n}]": 1 + n % 50 for n in range(2000)} | {"test_b.py::test": 3000}
    loads = [sum(map(costs.get, part)) for part in split(costs, costs, 8)]
    assert max(loads) < 1.15 * sum(loads) / 8


def test_a_new_test_costs_what_its_neighbours_do():
    costs = {"slow.py::old": 100, "a.py::old": 50, "b.py::old": 50, "c.py::old": 50, "d.py::old": 50}
    assert {"slow.py::old", "slow.py::new"} in split([*costs, "slow.py::new"], costs, 2)
