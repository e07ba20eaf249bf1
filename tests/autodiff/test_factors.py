"""Derivatives through `ti.svd` and `ti.sym_eig`, where values are distinct and where they coincide."""

import fieldnote as ti
import numpy as np
import pytest

SPECTRA = [[2.0, 1.2, 0.5], [1.0, 1.0, 1.0], [1.5, 0.7, 0.7], [1.0, 1.0, -0.4], [0.0, 0.0, 0.0]]


def matrices(size, symmetric):
    rng = np.random.default_rng(3)
    u, v = np.linalg.qr(rng.normal(size=(2, len(SPECTRA), size, size)))[0]
    u[1] = v[1] = np.eye(size)
    return (u * np.array(SPECTRA)[:, None, -size:]) @ (u if symmetric else v).mT


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(("dt", "tolerance"), [(ti.f64, 1e-6), (ti.f32, 2e-2)])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_matrix_function_has_its_derivative_at_any_spectrum(arch, size, dt, tolerance, symmetric):
    if arch.name != "cpu" and (size, dt) != (2, ti.f64):
        pytest.skip("the rule is plain IR, and shaders are slow to compile")
    arch(default_fp=dt)
    a, cubes = (ti.Matrix.field(size, size, dt, len(SPECTRA), needs_grad=True, needs_dual=True) for _ in range(2))

    @ti.kernel
    def cube():
        for i in a:
            if ti.static(symmetric):
                values, q = ti.sym_eig(a[i])
                cubes[i] = (
                    q @ (ti.Matrix.identity(dt, size) * ti.Matrix.rows([values**3 + values] * size)) @ q.transpose()
                )
            else:
                u, s, v = ti.svd(a[i])
                cubes[i] = u @ (s**3 + s) @ v.transpose()

    m = matrices(size, symmetric)
    seed, weights = np.random.default_rng(4).uniform(-1, 1, (2, *m.shape))
    seed = (seed + seed.mT) / 2 if symmetric else seed
    # The kernel computes m @ m.T @ m + m.
    expected = seed @ m.mT @ m + m @ seed.mT @ m + m @ m.mT @ seed + seed
    a.from_numpy(m)
    with ti.ad.FwdMode(cubes, a, seed):
        cube()
    np.testing.assert_allclose(cubes.dual.to_numpy(), expected, atol=tolerance)
    cubes.grad.from_numpy(weights)
    cube.grad()
    slopes = (a.grad.to_numpy() * seed).sum((1, 2))
    np.testing.assert_allclose(slopes, (expected * weights).sum((1, 2)), atol=tolerance)


def test_an_energy_of_the_values_alone_has_no_force_at_rest(loss):
    f = ti.Matrix.field(3, 3, ti.f32, (), needs_grad=True)

    @ti.kernel
    def energy():
        loss[None] += (ti.svd(f[None], ti.f32)[1] - ti.Matrix.identity(ti.f32, 3)).norm_sqr()

    f[None] = np.eye(3)
    with ti.ad.Tape(loss):
        energy()
    assert not f.grad.to_numpy().any()


def test_stored_vectors_pass_a_gradient_unless_values_coincide(loss):
    f, left, right = (ti.Matrix.field(2, 2, float, (), needs_grad=True) for _ in range(3))

    @ti.kernel
    def program():
        left[None], _, right[None] = ti.svd(f[None])
        loss[None] += (left[None] @ right[None].transpose())[1, 0]

    f[None] = [[3, 0], [0, 1]]
    with ti.ad.Tape(loss):
        program()
    np.testing.assert_allclose(f.grad.to_numpy(), [[0, -0.25], [0.25, 0]], atol=1e-12)
    f[None] = np.eye(2)
    with pytest.raises(ti.ad.GradientError, match=r"coincide, at `ti\.svd"):
        with ti.ad.Tape(loss):
            program()
        ti.sync()
