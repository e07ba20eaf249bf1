import io

import matplotlib
import numpy as np
import pytest
from fieldnote import animate, show
from fieldnote.display import mimebundle
from PIL import Image, ImageSequence

RED, BLUE, NAN, INFINITE, ACCENT = (255, 0, 0), (0, 0, 255), (255, 31, 208), (255, 122, 0), (47, 134, 230)


def blue_to_red(values):
    return np.stack([values, 0 * values, 1 - values], axis=-1)


def decode(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGBA"))


def where(pixels, color, within=0):
    """The x and y, upwards, of the opaque pixels of a colour."""
    rows, columns = np.nonzero((abs(pixels[..., :3] - np.array(color)) <= within).all(axis=-1) & (pixels[..., 3] > 128))
    return columns, len(pixels) - rows


@pytest.fixture
def draw(tmp_path, capsys):
    def draw(array, **options):
        show(array, file=tmp_path / "a picture.png", **options)
        return decode((tmp_path / "a picture.png").read_bytes()), capsys.readouterr().out.strip()

    return draw


def test_first_index_runs_right_and_second_up(draw):
    image = np.zeros((10, 10, 3))
    image[9, 0], image[0, 9] = (1, 0, 0), (0, 0, 1)
    pixels, caption = draw(image, size=100)
    (red_x, red_y), (blue_x, blue_y) = where(pixels, RED), where(pixels, BLUE)
    assert len(red_x) == len(blue_x) == 100
    assert (red_x.mean() - blue_x.mean(), blue_y.mean() - red_y.mean()) == (90, 90)
    assert caption == "10 × 10, vec3 f64, range 0 to 1, all finite"


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ">f4"])
def test_every_type_and_stride_gives_the_same_picture(dtype):
    values = np.random.default_rng(0).integers(0, 100, (40, 30)).astype(dtype)
    padded = np.zeros((80, 90), dtype)
    padded[::-2, ::3] = values
    expected = mimebundle(values)
    assert "range 0 to 99" in expected["text/plain"]
    assert mimebundle(padded[::-2, ::3]) == mimebundle(np.asfortranarray(values)) == expected


@pytest.mark.parametrize("shape", [(3_000_000,), (2500, 1500), (1500, 1000, 2), (1500, 1000, 3)])
def test_one_faulty_cell_of_millions_stays_visible(shape):
    values = np.zeros(shape, np.float32)
    values.flat[values.size // 3 + 900], values.flat[values.size // 2 + 500] = np.nan, -np.inf
    bundle = mimebundle(values)
    pixels = decode(bundle["image/png"])
    assert bundle["text/plain"].endswith("0 to 0, 1 NaN, 1 infinite")
    assert max(pixels.shape) < 700
    for color in (NAN, INFINITE):
        assert len(where(pixels[40:], color)[0]) >= 49


def test_limits_clip_the_colours(draw):
    values = np.repeat([[-5.0], [0.0], [1.0], [7.0]], 4, axis=1)
    pixels, _ = draw(values, cmap=blue_to_red, vmin=0, vmax=1, size=(80, 70))
    for color in (RED, BLUE):
        assert len(where(pixels, color)[0]) == pytest.approx(40 * 70, abs=12)


@pytest.mark.parametrize("name", ["viridis", "magma_r", "RdBu", "PuOr", "coolwarm", "gray", "hot"])
def test_colour_maps_are_like_matplotlibs(draw, name):
    ramp = np.linspace(0, 1, 400).reshape(20, 20)
    ours, theirs = draw(ramp, cmap=name)[0], draw(ramp, cmap=matplotlib.colormaps[name])[0]
    assert np.abs(ours.astype(int) - theirs).mean() < 3


def test_slices_and_components(draw):
    volume = np.arange(6 * 7 * 8).reshape(6, 7, 8)
    assert draw(volume)[1] == "6 × 7 × 8, i64, range 0 to 335"
    assert draw(volume, slice=2)[1] == "6 × 7 × 8, i64, k = 2, range 2 to 330"
    assert draw(volume, slice=np.s_[-1, 1:3])[1] == "6 × 7 × 8, i64, i = 5, in part, range 288 to 303"
    flow = np.broadcast_to([3.0, -4.0], (8, 8, 2))
    assert "norm 5 to 5" in draw(flow)[1]
    assert "component 1, range -4 to -4" in draw(flow, component=1)[1]


def test_arrows_lie_along_the_flow(draw):
    x, y = where(
        draw(np.broadcast_to([0.0, 1.0], (1, 1, 2)), vectors=True, size=100, cmap=blue_to_red)[0], (255, 255, 255), 110
    )
    assert np.ptp(y) > 70 and np.ptp(x) < 12
    assert np.ptp(x[y > y.mean()]) > np.ptp(x[y < y.mean()]), "the barbs are at the top"


def test_points_keep_their_proportions(draw):
    angles = np.linspace(0, 2 * np.pi, 300)
    x, y = where(draw(np.stack([2 * np.cos(angles), np.sin(angles)], axis=-1))[0], ACCENT)
    assert np.ptp(x) / np.ptp(y) == pytest.approx(2, rel=0.03)


def test_a_curve_keeps_a_single_spike(draw):
    values = np.zeros(1_000_000)
    values[750_000] = 1
    x, y = where(draw(values, size=(400, 200))[0], ACCENT)
    assert np.ptp(y) > 170
    assert x[y.argmax()] - x.min() == pytest.approx(300, abs=2)


def test_extreme_values_and_shapes_are_drawn():
    rng = np.random.default_rng(1)
    pool = [0.0, 1.0, 1 + 2e-16, -1.7e308, 1.7e308, 5e-324, 1e-300, np.nan, np.inf]
    shapes = [(1,), (2,), (700,), (1, 1), (1, 3000), (3000, 1), (9, 2), (9, 3), (5, 5, 2), (5, 5, 3), (1, 2, 1, 5)]
    for shape in shapes * 10:
        values = rng.choice(rng.choice(pool, 2), shape)
        bundle = mimebundle(values)
        assert decode(bundle["image/png"])[..., 3].any()
        assert ("NaN" in bundle["text/plain"]) == np.isnan(values).any()


def test_too_little_for_a_picture_is_text():
    assert mimebundle(np.float32(2.5)) == {"text/plain": "shape (), f32: 2.5"}
    assert mimebundle(np.zeros((0, 4))) == {"text/plain": "0 × 4, f64: empty"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cmap": "virdis"}, ValueError, "virdis.*viridis"),
        ({"vmin": 2, "vmax": 1}, ValueError, "less than vmax"),
        ({"vmax": np.nan}, ValueError, "finite"),
        ({"size": 10**6}, ValueError, "between 16 and 4096"),
        ({"size": "big"}, ValueError, "number of pixels"),
        ({"slice": 9}, IndexError, r"9 is outside axis 1 of shape \(8, 8\)"),
        ({"slice": (0, 0, 0)}, IndexError, "3 indices"),
        ({"component": 8}, IndexError, "no component 8"),
        ({"file": "picture.jpg"}, ValueError, "must end in .png"),
    ],
)
def test_bad_options_name_their_cause(options, error, words):
    with pytest.raises(error, match=words):
        show(np.zeros((8, 8)), **options)


@pytest.mark.parametrize("element", [(), (3,)])
def test_an_animation_shares_one_range_among_its_frames(tmp_path, capsys, element):
    values = np.zeros((8, 8, *element))

    def step():
        values[...] += 0.125

    options = {} if element else {"cmap": "gray", "vmin": 0}
    animate(step, values, frames=4, substeps=2, fps=10, size=64, file=tmp_path / "run.png", **options)
    assert capsys.readouterr().out.endswith("range 0.25 to 1, all finite, 4 frames\n")
    with Image.open(tmp_path / "run.png") as film:
        shades = [frame.convert("RGBA").getpixel((60, film.height - 60))[0] for frame in ImageSequence.Iterator(film)]
        assert film.info["duration"] == 100
    assert shades == pytest.approx([64, 128, 191, 255], abs=4)


def test_an_animation_too_long_for_memory_is_refused_at_once():
    steps = []
    with pytest.raises(ValueError, match="fewer frames"):
        animate(lambda: steps.append(1), np.zeros((300, 300)), frames=10**6)
    assert len(steps) == 1


def test_limits_that_mirror_each_other_show_the_sign(draw):
    values = np.linspace(-1, 9, 400).reshape(20, 20)
    assert np.array_equal(draw(values, vmin=-2, vmax=2)[0], draw(values, vmin=-2, vmax=2, cmap="RdBu_r")[0])


def test_a_bad_file_costs_no_steps_and_no_picture(tmp_path, capsys):
    for name, error in [("run.gif", ValueError), ("missing/run.png", FileNotFoundError)]:
        with pytest.raises(error):
            animate(pytest.fail, np.eye(8), file=tmp_path / name)
    (tmp_path / "taken.png").mkdir()
    with pytest.raises(IsADirectoryError):
        animate(lambda: None, np.eye(8), frames=2, file=tmp_path / "taken.png")
    assert "2 frames" in capsys.readouterr().out


def test_a_single_value_is_not_animated():
    with pytest.raises(ValueError, match="no picture to animate of shape"):
        animate(lambda: None, np.float32(1))


def test_masked_cells_are_drawn_as_nan():
    values = np.arange(64.0).reshape(8, 8)
    assert mimebundle(np.ma.masked_greater(values, 60)) == mimebundle(np.where(values > 60, np.nan, values))
    assert mimebundle(np.ma.array(values)) == mimebundle(values)
