import os
import runpy
import subprocess
import sys

import fieldnote as ti
import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def no_frame_limit(monkeypatch):
    monkeypatch.delenv("FIELDNOTE_FRAMES", raising=False)


@pytest.fixture
def gui():
    return ti.GUI("test", res=(200, 100))


def moments(gui, channel=0):
    """The area that a colour covers, and its centre in pixels."""
    ink = gui.get_image()[..., channel].astype(np.float64)
    x, y = np.indices(ink.shape) + 0.5
    return pytest.approx([ink.sum(), (ink * x).sum() / ink.sum(), (ink * y).sum() / ink.sum()], rel=0.015)


def test_shapes_have_their_area_and_place(gui):
    gui.circle((0.25, 0.7), radius=10)
    assert moments(gui) == [100 * np.pi, 50, 70]
    gui.clear()
    gui.line((0.1, 0.1), (0.5, 0.7), radius=2)
    assert moments(gui) == [400 + 4 * np.pi, 60, 40]
    gui.clear()
    gui.triangle((0, 0), (0.9, 0.3), (0.3, 0.9))
    assert moments(gui) == [7200, 80, 40]
    gui.clear()
    gui.rect((0.1, 0.8), (0.6, 0.2), radius=1)
    assert moments(gui) == [640, 70, 50]


def test_many_at_once_is_the_same_as_one_by_one(gui):
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(-0.2, 1.2, (3, 20, 2))
    radii, colors = rng.uniform(0.2, 4, 20), rng.integers(0, 1 << 24, 20)
    gui.triangles(a, b, c, colors)
    gui.lines(a, b, radii, colors)
    gui.circles(c, radii, palette=colors[::-1].tolist(), palette_indices=np.arange(20)[::-1])
    gui.arrows(b, c / 5, radii, colors)
    together = gui.get_image()
    gui.clear()
    for k in range(20):
        gui.triangle(a[k], b[k], c[k], colors[k])
    for k in range(20):
        gui.line(a[k], b[k], radii[k], colors[k])
    for k in range(20):
        gui.circle(c[k], colors[k], radii[k])
    for k in range(20):
        gui.arrow(b[k], c[k] / 5, radii[k], colors[k])
    assert together[..., :3].any()
    np.testing.assert_array_equal(gui.get_image(), together)


def test_a_simulation_that_blew_up_draws_nothing(gui):
    wild = np.array([[np.nan, 0.5], [0.5, np.inf], [-np.inf, np.inf], [1e30, 1e30]])
    gui.circles(wild)
    gui.lines(wild, wild[::-1])
    gui.triangles(wild, wild[::-1], 0 * wild[[3, 3, 3, 3]])
    for position in wild:
        gui.text("gone", position)
    assert not gui.get_image()[..., :3].any()


@pytest.mark.parametrize("components", [(), (1,), (2,), (3,), (4,)])
@pytest.mark.parametrize(("dtype", "gain"), [("u1", 1), ("u2", 257), ("f4", 1 / 255), ("f8", 1 / 255)])
def test_an_image_is_saved_as_it_was_set(gui, tmp_path, components, dtype, gain):
    shades = np.random.default_rng(0).integers(0, 256, (200, 100, *components))
    gui.set_image((shades * gain).astype(dtype))
    gui.show(tmp_path / "frame.png")
    planes = shades.reshape(200, 100, -1)
    expected = planes.repeat(3, axis=2) if planes.shape[2] == 1 else np.pad(planes, [(0, 0), (0, 0), (0, 1)])[..., :3]
    np.testing.assert_array_equal(np.rot90(Image.open(tmp_path / "frame.png"), -1), expected)
    assert gui.frame == 1 and not gui.get_image()[..., :3].any()


def test_text_hangs_from_its_position(gui):
    gui.text("Hy", (0.5, 0.5), font_size=30)
    x, y = np.nonzero(gui.get_image()[..., 0])
    assert 100 <= x.min() < 104 and 42 < y.max() <= 50 and 20 <= y.min() < 24


def test_contour_interpolates_between_cells(gui):
    gui.contour(np.array([[5.0, 5.0], [9.0, 9.0]]), normalize=True)
    plasma = np.array([[13, 8, 135], [204, 71, 120], [240, 249, 33]])
    np.testing.assert_allclose(gui.get_image()[[0, 100, 199], 50, :3] * 255, plasma, atol=2)


def test_fields_of_points_and_arrows(gui):
    gui.point_field(np.array([[0.0, 0.0], [0.0, 10.0]]))
    assert moments(gui) == [100 * np.pi, 150, 75]
    gui.clear()
    flow = np.zeros((10, 10, 2))
    flow[5, 5] = (7, 0)
    gui.vector_field(flow)
    x, _ = np.nonzero(gui.get_image()[105:, 50:60, 0] > 0.4)
    assert (105 + x.min(), 105 + x.max()) == (109, 130)


def test_colours_pack_and_unpack():
    assert ti.rgb_to_hex((1.5, 0.2, -1)) == 0xFF3300
    assert ti.rgb_to_hex(np.eye(3)).tolist() == [0xFF0000, 0x00FF00, 0x0000FF]
    assert ti.hex_to_rgb(0xFF3300) == (1, 0.2, 0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda gui: gui.set_image(np.zeros((100, 200))), ValueError, r"\(100, 200\), but the window is 200 x 100"),
        (lambda gui: gui.set_image(np.zeros((200, 100), np.int32)), ValueError, "got i32"),
        (lambda gui: gui.circles(np.zeros((5, 3))), ValueError, r"shape \(n, 2\)"),
        (lambda gui: gui.circles(np.zeros((5, 2)), radius=np.ones(4)), ValueError, r"radius .* \(5,\)"),
        (lambda gui: gui.circles(np.zeros((1, 2)), palette=[0], palette_indices=[1]), IndexError, "1 colours"),
        (lambda gui: gui.lines(np.zeros((5, 2)), np.zeros((4, 2))), ValueError, r"equally long, got \[5, 4\]"),
        (lambda gui: gui.show("frame.tiff"), ValueError, "must end in .png"),
        (lambda gui: gui.get_key_event(), RuntimeError, "nobody is watching"),
        (lambda gui: gui.contour(np.broadcast_to(0.0, (10**6, 10**6))), ValueError, "at most 268435456 pixels"),
        (lambda gui: gui.circles(np.broadcast_to(0.0, (10**12, 2))), ValueError, "at most 268435456 pixels"),
        (lambda gui: ti.GUI(res=10**6), ValueError, "between 1 and 8192"),
    ],
)
def test_bad_input_names_its_cause(gui, call, error, words):
    with pytest.raises(error, match=words):
        call(gui)


def test_the_frame_limit_closes_each_window(monkeypatch):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "3")
    first, second = ti.GUI(), ti.GUI()
    while first.running:
        first.show()
    while not second.get_event(ti.GUI.ESCAPE, ti.GUI.EXIT):
        second.show()
    assert (first.frame, second.frame) == (3, 3)


def test_a_frame_past_the_limit_ends_the_script_successfully():
    script = "import fieldnote\ngui = fieldnote.GUI()\nwhile True:\n    gui.show()\n    print(gui.frame)"
    environment = os.environ | {"FIELDNOTE_FRAMES": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=60) == "1\n2\n"


@pytest.mark.parametrize("goes_on", [lambda gui: gui.running, lambda gui: not gui.get_event(gui.EXIT)])
def test_waiting_for_nobody_is_an_error(gui, goes_on):
    with pytest.raises(RuntimeError, match="FIELDNOTE_FRAMES"):
        while goes_on(gui):
            gui.show()
    assert gui.frame == 1000


def test_counted_loops_and_a_limit_of_zero_are_never_cut_short(gui, monkeypatch):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "0")
    unlimited = ti.GUI()
    for _ in range(1500):
        gui.show()
        unlimited.show()
    assert gui.frame == 1500 and unlimited.running


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "many")
    with pytest.raises(ValueError, match="FIELDNOTE_FRAMES.*'many'"):
        ti.GUI()


@pytest.mark.parametrize("size", [(8, 36), (7, 35)])
def test_an_image_keeps_its_shades_and_clamps_the_rest(size):
    planes = np.random.default_rng(0).integers(0, 256, (3, *size)).astype(np.float32) / 255
    planes[0, 0, :6] = planes[1, 0, -6:] = [np.nan, -np.inf, -1e20, np.inf, 1e20, 1.5]
    gui, image = ti.GUI(res=size), planes.transpose(1, 2, 0)
    gui.set_image(image)
    np.testing.assert_array_equal(gui.get_image()[..., :3], np.nan_to_num(image).clip(0, 1))


def run_loop(tmp_path, loop):
    """Runs a loop that shows frames, and returns how many it showed."""
    head = "import itertools, fieldnote as ti\ngui, done = ti.GUI(res=8), False\ndef draw():\n    gui.show()\n"
    (tmp_path / "loop.py").write_text(head + loop)
    return runpy.run_path(str(tmp_path / "loop.py"))["gui"].frame


@pytest.mark.parametrize(
    "loop",
    [
        "while True:\n    gui.show()",
        "while 1:\n    for _ in range(7):\n        draw()\n        break",
        "for _ in itertools.count():\n    draw()",
        "while not gui.get_event(gui.ESCAPE):\n    draw()",
        "while True:\n    for event in gui.get_events():\n        if event.key == 'q':\n            exit()\n    draw()",
        "while not done:\n    if gui.frame and gui.is_pressed('q'):\n        done = True\n    draw()",
    ],
)
def test_a_loop_that_only_a_viewer_can_end_is_an_error(tmp_path, loop):
    with pytest.raises(RuntimeError, match="1,000 frames.*FIELDNOTE_FRAMES"):
        run_loop(tmp_path, loop)


@pytest.mark.parametrize(
    "loop",
    [
        "while gui.frame < 1200:\n    draw()",
        "while True:\n    draw()\n    if gui.is_pressed('q') or gui.frame == 1200:\n        break",
        "while not done:\n    draw()\n    done = gui.frame == 1200",
        "def step():\n    global done\n    done = gui.frame == 1200\nwhile not done:\n    draw()\n    step()",
        "left = [0] * 1200\ntry:\n    while True:\n        left.pop()\n        draw()\nexcept IndexError:\n    pass",
        "def frames():\n    while True:\n        yield draw()\nlist(itertools.islice(frames(), 1200))",
    ],
)
def test_a_loop_that_can_end_by_itself_is_left_to(tmp_path, loop):
    assert run_loop(tmp_path, loop) == 1200


def test_single_shapes_and_lists_of_them_draw_alike_up_to_the_last_pixel():
    points, single, listed = (
        np.random.default_rng(0).random((3, 9, 2)) * 1.2 - 0.1,
        ti.GUI(res=(21, 9)),
        ti.GUI(res=(21, 9)),
    )
    points[:, -1] = [(1, 0), (0.8, 0), (1, 0.3)]
    colors = np.arange(9) * 0x1A0F05
    for one, many, count in [("triangle", "triangles", 3), ("line", "lines", 2), ("circle", "circles", 1)]:
        getattr(listed, many)(*points[:count], color=colors)
        for *corners, color in zip(*points[:count], colors):
            getattr(single, one)(*corners, color=color)
    np.testing.assert_array_equal(single.get_image(), listed.get_image())
    assert single.get_image()[-1, 0, 0] > 0.7


def test_true_is_white(arch):
    mask = ti.field(ti.u1, (4, 4))
    mask[1, 2] = True
    gui = ti.GUI(res=4, show_gui=False)
    gui.set_image(mask)
    assert gui.get_image()[1, 1:3, 0].tolist() == [0, 1]
