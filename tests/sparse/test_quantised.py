"""Quantised types."""

import fieldnote as ti
import numpy as np
import pytest

quant = ti.types.quant


def packed(*types, bits=32, count=200, **options):
    fields, pack = [ti.field(dtype) for dtype in types], ti.BitpackedFields(bits)
    pack.place(*fields, **options)
    ti.root.dense(ti.i, count).place(pack)
    return fields


@pytest.mark.parametrize("widths", [(1, 2, 3), (5, 7, 20), (30, 3, 31)])
def test_integers_wrap_and_leave_their_neighbours_alone(arch, widths):
    fields = packed(*(quant.int(bits, signed=k != 1, compute=ti.i32) for k, bits in enumerate(widths)), bits=64)
    values = np.random.default_rng(3).integers(-(2**31), 2**31, (3, 200))
    for field, row in zip(fields, values, strict=True):
        field.from_numpy(row.astype(np.int32))
    for k, (field, row, bits) in enumerate(zip(fields, values, widths, strict=True)):
        half = 0 if k == 1 else 2 ** (bits - 1)
        assert np.array_equal(field.to_numpy(), (row + half) % 2**bits - half)


def test_fixed_point_numbers_round_and_saturate(arch):
    x, y = packed(quant.fixed(8, max_value=4), quant.fixed(6, signed=False, scale=0.25))
    values = np.random.default_rng(4).uniform(-20, 20, 200).astype(np.float32)
    x.from_numpy(values)
    y.from_numpy(values)
    assert np.array_equal(x.to_numpy(), np.clip(np.round(values * 32), -128, 127) / 32)
    assert np.array_equal(y.to_numpy(), np.clip(np.round(values * 4), 0, 63) / 4)


def test_a_float_with_the_bits_of_a_half_rounds_like_one(arch):
    (x,) = packed(quant.float(exp=5, frac=11), bits=16)
    random = np.random.default_rng(5)
    values = (random.choice([-1, 1], 200) * 2 ** random.uniform(-13, 15, 200)).astype(np.float32)
    x.from_numpy(values)
    assert np.array_equal(x.to_numpy(), values.astype(np.float16))
    x[0], x[1] = 1e-9, -1e9
    assert (x[0], x[1]) == (0, -(2**17) + 2**6)


def test_floats_that_share_an_exponent_have_the_precision_of_the_largest(arch):
    x, y = packed(*[quant.float(exp=6, frac=13)] * 2, shared_exponent=True)
    values = (np.random.default_rng(6).normal(size=(2, 200)) * 100).astype(np.float32)
    x.from_numpy(values[0])
    y.from_numpy(values[1])
    assert (abs([x.to_numpy(), y.to_numpy()] - values) <= abs(values).max(axis=0) / 2**11).all()


def test_old_values_cost_a_vector_that_shares_an_exponent_no_digits(arch, tmp_path):
    vector, word = ti.Vector.field(2, quant.float(exp=5, frac=9)), ti.BitpackedFields(32)
    word.place(vector, shared_exponent=True)
    ti.root.dense(ti.i, 200).place(word)
    x, y = packed(*[quant.float(exp=5, frac=9)] * 2, shared_exponent=True)

    zeros = ti.field(float, 200)

    @ti.kernel
    def put(value: ti.math.vec2):
        for i in vector:
            vector[i] = value
            x[i] = value.x
            y[i] = value.y + zeros[i]

    def values():
        return [*vector[7], x[7], y[7]]

    put([1000, 1000])
    put([9.875, 22.375])
    assert values() == [9.875, 22.375] * 2
    ti.checkpoint.save(tmp_path / "saved.npz", locals())
    put([1000, 1000])
    ti.checkpoint.restore(tmp_path / "saved.npz", locals())
    assert values() == [9.875, 22.375] * 2
    vector.fill(1000)
    vector[7] = [9.875, 22.375]
    assert values() == [9.875, 22.375] * 2


@pytest.mark.parametrize("bits", [32, 48])
def test_atomics_on_one_word_lose_nothing(arch, bits):
    count, level = packed(quant.int(bits - 20), quant.fixed(20, scale=0.5), bits=bits, count=1)

    @ti.kernel
    def add():
        for _ in range(1000):
            count[0] -= 1
            level[0] += 1.5

    add()
    assert (count[0], level[0]) == (-1000, 1500)


def test_single_bits_in_a_sparse_tree(arch):
    x, rows = ti.field(quant.int(1, signed=False)), ti.root.pointer(ti.i, 8).bitmasked(ti.i, 3)
    rows.quant_array(ti.j, 20, max_num_bits=32).place(x)
    values = np.random.default_rng(7).integers(0, 2, (24, 20))
    x.from_numpy(values)
    ti.deactivate(rows, 4)
    values[4] = 0
    assert np.array_equal(x.to_numpy(), values)


def test_components_have_types_of_their_own(arch):
    v = ti.Vector.field(2, [quant.int(3), quant.int(9)], shape=64)

    @ti.kernel
    def write():
        for i in v:
            v[i][i % 2] = 100 + i

    write()
    assert (v[2].to_list(), v[3].to_list()) == ([-2, 0], [0, 103])


def test_what_does_not_fit_is_refused(arch):
    with pytest.raises(ti.TaichiCompilationError, match="need 34 bits, and max_num_bits is 32"):
        packed(quant.int(17), quant.int(17))
    with pytest.raises(ti.TaichiCompilationError, match="only a field of a type from ti.types.quant"):
        packed(ti.i8)
    with pytest.raises(ValueError, match="exp must be from 2 to 8"):
        quant.float(exp=9, frac=5)
