"""A large field is shrunk on its device, to the picture that the host would draw."""

import io

import fieldnote as ti
import numpy as np
import pytest
from fieldnote import display

Image = pytest.importorskip("PIL.Image")


@pytest.mark.parametrize(
    "shape, components, part",
    [((2100, 2000), 0, np.s_[::-3, 5:900]), ((1500, 1400), 2, None), ((4_200_000,), 0, np.s_[:900_000])]
    + [((170, 160, 160), 0, np.s_[:, :50, ::2]), ((2_100_000,), 2, np.s_[:150_000])],
    ids=["heat map", "arrows", "curve", "slices", "points"],
)
def test_the_device_draws_what_the_host_does(fast_gpu, shape, components, part, monkeypatch):
    field = ti.Vector.field(components, ti.f32, shape) if components else ti.field(ti.f32, shape)
    waves = sum(np.sin(axis / axis.size * 9) for axis in np.indices(shape, sparse=True)).astype(np.float32)
    values = np.stack([waves, waves**2], -1) if components else waves
    values.flat[100_000:200_000:10_001] = np.nan
    values.flat[200_000:290_000:10_001] = np.inf
    field.from_numpy(values)

    def draw(source):
        bundle = display._snapshot(source, display._Style(slice=part, vectors=bool(components)))
        return bundle["text/plain"], np.asarray(Image.open(io.BytesIO(bundle["image/png"])).convert("RGBA"), int)

    expected_caption, expected = draw(values)
    monkeypatch.setattr(type(field), "to_numpy", lambda *_, **__: pytest.fail("the field was copied"))
    caption, picture = draw(field)
    assert caption == expected_caption
    assert np.abs(picture - expected).mean() < 0.05
