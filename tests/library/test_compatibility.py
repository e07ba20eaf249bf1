"""The rarer corners of Taichi's Python interface, and the departures that docs/compatibility.md lists."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fieldnote as ti
import numpy as np
import pytest
from PIL import Image, ImageSequence


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def under_alias(code):
    return python("-c", f"import fieldnote.alias; fieldnote.alias.install(); import taichi as ti\n{code}")


def test_the_version_is_the_languages_and_the_tools_show_our_own():
    assert ti.__version__ == (1, 7, 4)
    assert re.match(r"\d+\.\d+\.\d+", ti.__fieldnote_version__)
    assert python("-m", "fieldnote", "--version").split() == ["fieldnote", ti.__fieldnote_version__]


@pytest.mark.parametrize(
    ("kind", "element"), [(ti.ScalarNdarray, ()), (ti.VectorNdarray, (2,)), (ti.MatrixNdarray, (2, 3))]
)
def test_ndarray_classes_are_constructors(arch, kind, element):
    @ti.kernel
    def count(array: ti.types.ndarray()):
        for i in array:
            array[i] += i

    array = kind(*element, ti.f32, (4,))
    count(array)
    for each in array, pickle.loads(pickle.dumps(array)):
        assert (type(each), each.dtype, each.shape, each.element_shape) == (kind, ti.f32, (4,), element)
        assert (each.to_numpy().T == np.arange(4)).all()
    with pytest.raises(ti.TaichiRuntimeError, match="not a valid shape"):
        kind(*element, ti.f32, (0,))


def test_ndarray_classes_take_taichis_keywords(arch):
    assert ti.ScalarNdarray(dtype=int, arr_shape=[2]).dtype == ti.i32
    assert ti.VectorNdarray(n=2, dtype=float, shape=[2]).n == 2
    assert ti.MatrixNdarray(n=2, m=3, dtype=float, shape=[2]).m == 3


@pytest.mark.parametrize("level", ["dense", "pointer"])
@pytest.mark.parametrize("element", [(3,), (3, 1), (1,), (1, 1)])
def test_a_column_moves_with_one_axis_or_two(arch, level, element):
    n, dtype = element[0], ti.types.MatrixType(ti.f32, element)
    field, array = ti.field(dtype), ti.ndarray(dtype, 4)
    getattr(ti.root, level)(ti.i, 4).place(field)
    values = np.arange(4.0 * n).reshape(4, n)
    for given in values + 1, values[..., None]:
        field.from_numpy(given)
        assert np.array_equal(field.to_numpy(), given.reshape(4, n))
        assert np.array_equal(field.to_numpy(keep_dims=True), given.reshape(4, n, 1))
    array.copy_from(field)
    for each in field, array, pickle.loads(pickle.dumps(field)):
        assert np.array_equal(np.asarray(each), values.reshape(4, *element))
    with pytest.raises(ValueError, match="shapes differ"):
        field.from_numpy(np.zeros((4, n, 2)))


@pytest.mark.parametrize("top", [lambda: ti.root, ti.FieldsBuilder])
def test_the_top_of_a_tree_has_keywords_of_its_own(arch, top):
    for level in "dense", "pointer", "bitmasked":
        node = getattr(top(), level)(indices=ti.i, dimensions=4)
        assert getattr(node, level)(axes=ti.j, dimensions=2).shape == (4, 2)
    assert top().dynamic(index=ti.i, dimension=8, chunk_size=4).shape == (8,)
    assert top().quant_array(indices=ti.i, dimensions=8, max_num_bits=32).shape == (8,)


def test_only_this_processor_is_the_cpu(capsys):
    assert ti.x86_64 == ti.x64 != ti.arm64
    (other,) = {ti.x64, ti.arm64} - {ti.cpu}
    assert pickle.loads(pickle.dumps(other)) is other
    ti.init(other, offline_cache=False)
    assert ti.cfg.arch == ti.cpu and "running on the CPU" in capsys.readouterr().err
    ti.reset()


def film(path):
    """The grey frames of a GIF, as rows from the top."""
    with Image.open(path) as gif:
        return np.array([np.asarray(frame.convert("L"), int) for frame in ImageSequence.Iterator(gif)])


@pytest.fixture
def stills(tmp_path, monkeypatch):
    """Four frames of 32 x 16 pixels in the working folder, whose top right quarter brightens."""
    (tmp_path / "100% $(x)").mkdir()
    monkeypatch.chdir(tmp_path / "100% $(x)")
    image = np.zeros((32, 16), np.uint8)
    for number in range(4):
        image[16:, 8:] = 60 * (number + 1)
        ti.tools.imwrite(image, f"{number}.png")
    return [f"{number}.png" for number in range(4)]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_videos_are_made_and_edited(stills):
    video = ti.tools.video
    video.make_video(stills[::-1], frame_rate=10)
    video.mp4_to_gif("video.mp4", "-listed.gif", 10)
    assert film("-listed.gif")[:, 2, 28] == pytest.approx([240, 180, 120, 60], abs=5)
    video.make_video("%d.png", 64, 8, output_path="pattern.gif")
    assert film("pattern.gif").shape == (4, 8, 64)
    video.scale_video("video.mp4", "scaled.gif", 0.5, 2)
    assert film("scaled.gif").shape == (4, 32, 16)
    video.crop_video("video.mp4", "cropped.gif", 0.5, 1, 0.5, 1)
    assert film("cropped.gif")[0] == pytest.approx(np.full((8, 16), 240), abs=12)
    video.accelerate_video("video.mp4", "slow.gif", 0.5)
    with Image.open("slow.gif") as gif:
        assert gif.info["duration"] == 200
    with pytest.raises(RuntimeError, match="ffmpeg could not make"):
        video.scale_video("absent.mp4", "scaled.mp4", 1, 1)
    with pytest.raises(FileNotFoundError):
        video.make_video([*stills, "absent.png"])


def test_frames_are_interpolated(stills):
    ti.tools.video.interpolate_frames(".", mul=3)
    shades = [ti.tools.imread(file)[-1, -1, 0] for file in sorted(Path("interpolated").iterdir())]
    assert shades == list(range(60, 241, 20))
    with pytest.raises(ValueError, match="expected PNG files"):
        ti.tools.video.interpolate_frames("absent")
