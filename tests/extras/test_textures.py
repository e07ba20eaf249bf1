"""Textures: formats, filtering and the checks on arguments."""

import fieldnote as ti
import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.usefixtures("arch")


@ti.kernel
def sample(texture: ti.types.texture(2), u: float, v: float) -> ti.math.vec4:
    return texture.sample_lod(ti.Vector([u, v]), 0.0)


@ti.kernel
def fetch(texture: ti.types.texture(2), i: int, j: int) -> ti.math.vec4:
    return texture.fetch(ti.Vector([i, j]), 0)


def test_sampling_is_linear_and_repeats():
    texture = ti.Texture(ti.Format.r32f, (4, 2))
    texture.from_numpy(np.arange(8.0).reshape(4, 2))
    assert sample(texture, 3 / 8, 3 / 4).to_list() == [3, 0, 0, 1]
    assert sample(texture, 0.5, 0.5)[0] == 3.5
    assert sample(texture, 0, 0.25)[0] == sample(texture, -7, 2.25)[0] == 3
    assert np.isnan(sample(texture, np.nan, 0)[0])
    assert [fetch(texture, 3, 1)[0], fetch(texture, 4, 1)[0], fetch(texture, 0, -1)[3]] == [7, 0, 0]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("rgba8", [0, 64 / 255, 1, 1]), ("rg16f", [-3, 0.25, 0, 1]), ("rgba32i", [-3, 0, 9, 1]), ("r16", [0, 0, 0, 1])],
)
def test_a_store_keeps_what_the_format_can(name, wanted):
    @ti.kernel
    def paint(texture: ti.types.rw_texture(2, fmt=ti.Format[name])):
        for i, j in texture:
            texture.store(ti.Vector([i, j]), ti.Vector([-3, 0.25, 9, 1]))

    texture = ti.Texture(ti.Format[name], (3, 5))
    paint(texture)
    assert np.allclose(fetch(texture, 2, 4).to_list(), wanted)
    with pytest.raises(ti.TaichiRuntimeError, match=f"expected Format.{name}, got Format.r32u"):
        paint(ti.Texture(ti.Format.r32u, (3, 5)))


def test_arguments_are_checked():
    with pytest.raises(ti.TaichiRuntimeError, match="dimension mismatch for argument texture: expected 2, got 3"):
        fetch(ti.Texture(ti.Format.r8, (2, 2, 2)), 0, 0)
    with pytest.raises(ti.TaichiRuntimeError, match="must be a ti.Texture"):
        fetch(ti.field(float, (2, 2)), 0, 0)


def test_an_image_survives_the_round_trip():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)
    texture = ti.Texture(ti.Format.rgba8, (5, 3))
    texture.from_image(Image.fromarray(pixels))
    assert np.array_equal(texture.to_image(), pixels)
    assert np.allclose(fetch(texture, 0, 0).to_list(), [*pixels[0, 4] / 255, 1])
