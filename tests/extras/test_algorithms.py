"""Sorting and prefix sums."""

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")


@pytest.mark.parametrize("length", [1, 7, 1000])
def test_sorting_is_stable_and_puts_nan_last(length):
    data = np.random.default_rng(length).choice([np.nan, -np.inf, -2, 0.5, 3], length)
    keys, values = ti.field(ti.f32, length, offset=-3), ti.Vector.ndarray(2, ti.i32, length)
    keys.from_numpy(data)
    values.from_numpy(np.arange(2 * length).reshape(-1, 2))
    ti.algorithms.parallel_sort(keys, values)
    assert np.array_equal(keys.to_numpy(), np.sort(data), equal_nan=True)
    assert np.array_equal(values.to_numpy()[:, 0], 2 * np.argsort(data, kind="stable"))
    keys.from_numpy(data)
    ti.algorithms.parallel_sort(keys)
    assert np.array_equal(keys.to_numpy(), np.sort(data), equal_nan=True)


def test_structs_are_sorted_by_one_of_their_members():
    people = ti.Struct.field({"age": ti.i32, "height": ti.f32}, shape=3)
    people.from_numpy({"age": np.array([30, 10, 20]), "height": np.array([3, 1, 2])})
    ti.algorithms.parallel_sort(people.age, people)
    assert [member.tolist() for member in people.to_numpy().values()] == [[10, 20, 30], [1, 2, 3]]
    with pytest.raises(ti.TaichiRuntimeError, match="3 keys, but 4 values"):
        ti.algorithms.parallel_sort(people.age, ti.field(int, 4))


@pytest.mark.parametrize(("length", "dtype"), [(1, ti.i32), (65, ti.f32), (4097, ti.i32)])
def test_prefix_sums(length, dtype):
    data, array = np.random.default_rng(0).integers(-9, 99, length), ti.field(dtype, length, offset=5)
    executor = ti.algorithms.PrefixSumExecutor(length)
    for _ in range(2):
        array.from_numpy(data)
        executor.run(array)
        assert np.array_equal(array.to_numpy(), data.cumsum())
