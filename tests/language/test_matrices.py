"""Vectors, matrices and structs, which behave alike in kernels and in Python."""

import copy
import pickle

import fieldnote as ti
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("arch")

vec3 = ti.types.vector(3, float)

OPERATIONS = {
    "product": (lambda a, v: a @ a.transpose() @ v, lambda a, v: a @ a.T @ v),
    "row product": (lambda a, v: v @ a, lambda a, v: v @ a),
    "inverse": (lambda a, v: a.inverse(), lambda a, v: np.linalg.inv(a)),
    "determinant": (lambda a, v: a.determinant() + a.trace(), lambda a, v: np.linalg.det(a) + np.trace(a)),
    "outer": (lambda a, v: v.outer_product(2 - v), lambda a, v: np.outer(v, 2 - v)),
    "norms": (
        lambda a, v: v.normalized() * v.norm_sqr() / a.norm(),
        lambda a, v: v * np.linalg.norm(v) / np.linalg.norm(a),
    ),
    "reductions": (lambda a, v: a.max() - v.min() + (a > 0).sum(), lambda a, v: a.max() - v.min() + (a > 0).sum()),
    "select": (lambda a, v: ti.select(a > 0, a**2, -1), lambda a, v: np.where(a > 0, a**2, -1)),
    "slices": (lambda a, v: a[0, ::-1] + a[:, 0], lambda a, v: a[0, ::-1] + a[:, 0]),
    "columns": (lambda a, v: ti.Matrix.cols([v, abs(v)]), lambda a, v: np.stack([v, abs(v)], 1)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_algebra_in_both_scopes(name):
    ours, reference = OPERATIONS[name]
    random = np.random.default_rng(3)
    for n in (2, 3, 4):
        a, v = random.normal(size=(n, n)) + 3 * np.eye(n), random.normal(size=n)
        expected = reference(a, v)
        result = ti.types.MatrixType(float, np.shape(expected)) if np.ndim(expected) else float

        @ti.kernel
        def run(a: ti.types.matrix(n, n, float), v: ti.types.vector(n, float)) -> result:
            return ours(a, v)

        np.testing.assert_allclose(run(a, v), expected, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(ours(ti.Matrix(a), ti.Vector(v)), expected, rtol=1e-12)


def shuffle(i):
    v = vec3(1, 2, 3)
    v.zx = v.xz
    v.gb += v.cross(vec3(v.xy, 0)).xy
    m = ti.Matrix.identity(float, 3)
    m[i, :] = v
    m[2, i] *= 10
    return m


def test_swizzles_slices_and_run_time_indices_can_be_written():
    compiled = ti.func(shuffle)

    @ti.kernel
    def run(i: int) -> ti.types.matrix(3, 3, float):
        return compiled(i)

    assert run(2).to_list() == shuffle(2).to_list() == [[1, 0, 0], [0, 1, 0], [3, 0, 40]]
    assert run(0).to_list() == shuffle(0).to_list()


def test_an_element_in_python_is_a_view_of_its_field():
    field = ti.Vector.field(3, ti.i32, 2)
    element = field[1]
    element.y = 4.9
    field[1][2] += 2
    field[0] = [1, 2, 3]
    field[0] += element
    assert element.to_list() == [0, 4, 2]
    assert field.to_numpy().tolist() == [[1, 6, 5], [0, 4, 2]]


@ti.dataclass
class Ball:
    centre: vec3
    radius: float

    @ti.func
    def grow(self, by):
        self.radius += by

    @property
    def diameter(self):
        return 2 * self.radius


Pair = ti.types.struct(ball=Ball, id=ti.u8)


def test_struct_fields_with_methods():
    pairs = Pair.field(shape=3)
    pairs[1] = Pair(Ball([1, 2, 3], 1), 7)
    pairs[2].ball.centre.z = 9

    @ti.kernel
    def run() -> Ball:
        for i in pairs:
            pairs[i].ball.grow(i)
            spare = pairs[i].ball
            spare.grow(100)
            pairs.id[i] += ti.u8(pairs[i].ball.diameter)
        return pairs[1].ball if pairs[1].id > 0 else Ball()

    assert run().to_dict() == {"centre": [1, 2, 3], "radius": 2}
    assert pairs.to_numpy()["id"].tolist() == [0, 11, 4]
    assert (pairs[2].ball.centre.z, pairs[2].ball.diameter) == (9, 4)


def test_values_survive_copying_and_pickling():
    for value in (vec3(1, 2, 3), ti.Matrix([[1, 2]]), ti.Struct(a=1, b=[2.0, 3.0]), Pair(Ball(1, 2), 3)):
        assert repr(copy.deepcopy(value)) == repr(value)
    for value in (vec3(1, 2, 3), ti.Struct(a=1, b={"c": 2.5}), vec3):
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value)
    assert copy.deepcopy(ti.f16) is ti.f16


def test_numpy_defers_to_vectors_and_keeps_their_type():
    assert isinstance(np.float64(2) * vec3(1), ti.Vector)
    assert (vec3(1) * 0.5).to_numpy().dtype == np.float32
    assert np.asarray(ti.Matrix([[1, 2], [3, 4]]), dtype=float).tolist() == [[1, 2], [3, 4]]


def test_to_numpy_shares_the_entries_of_a_value_but_not_of_a_field():
    vector, field = ti.Vector([1, 2, 3]), ti.Vector.field(2, float, ())
    array, copy = vector.to_numpy(), np.asarray(vector)
    array[0], vector[1], copy[2] = 7, 8, 9
    assert vector.to_list() == array.tolist() == vector.entries.tolist() == [7, 8, 3]
    vector.z = 0.5
    assert vector.to_numpy().tolist() == [7, 8, 0.5], "a number that the array cannot hold is not rounded"
    field[None].to_numpy()[0] = 1
    assert field[None].x == 0
    assert ti.Matrix([[1, 2.5]], ti.f32).to_numpy().dtype == np.float32
    assert ti.Vector([-1, 2**63]).to_numpy().tolist() == [-1, 2**63]


def test_arithmetic_on_elements_in_python_outgrows_their_type():
    pixels = ti.Vector.field(2, ti.u8, 2)
    pixels[0], pixels[1] = [200, 1], [100, 2]
    total, difference = pixels[0] + pixels[1], pixels[1] - pixels[0]
    assert (total[0], total.to_numpy().tolist(), str(difference)) == (300, [300, 3], "[-100    1]")


def test_a_vector_broadcasts_over_a_numpy_array():
    points, shift = np.float32([[1, 2], [3, 4], [5, 6]]), ti.Vector([1.0, 2.0])
    assert (points - shift).tolist() == [[0, 0], [2, 2], [4, 4]]
    assert (shift * points[:, :1]).tolist() == [[1, 2], [3, 6], [5, 10]]
    assert isinstance(shift + points[0], ti.Vector) and list(reversed(shift)) == [2, 1]
