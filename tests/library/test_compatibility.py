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
from fieldnote.exceptions import UnsupportedError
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


def test_names_import_from_where_taichi_keeps_them():
    under_alias("""
import importlib
assert ti.types.annotations.Template is ti.template and ti.types.utils.is_real is ti.types.is_real
for module, names in {
    "experimental": "real_func", "math.mathimpl": "vec3 mix", "types.annotations": "template sparse_matrix_builder",
    "types.compound_types": "vector struct", "types.ndarray_type": "ndarray", "types.texture_type": "rw_texture",
    "types.primitive_types": "float32 uint1 int64 f16 ref", "ui.constants": "LMB PRESS", "ui.gui": "GUI rgb_to_hex",
    "ui.imgui": "Gui", "ui.utils": "check_ggui_availability",
}.items():
    found = {}
    exec(f"from taichi.{module} import *", found)
    package = importlib.import_module(f"taichi.{module}".rpartition(".")[0])
    assert all(found[name] is getattr(package, name) for name in names.split()), module
""")
    assert ti.experimental.real_func is ti.real_func
    assert ti.extension.sparse != ti.extension.data64 and ti.extension.adstack.name == "adstack"


def test_private_modules_say_that_they_do_not_exist():
    assert not hasattr(ti, "lang") and not hasattr(ti, "_kernels")
    output = under_alias("""
for code in "ti.lang.impl", "import taichi.lang.impl", "from taichi import lang", "from taichi._lib.utils import x":
    try:
        exec(code)
    except (AttributeError, ModuleNotFoundError) as error:
        print(error)
""")
    assert output.count("private modules, which do not exist") == 4


@pytest.mark.parametrize(
    "name",
    "print_scoped_profiler_info clear_scoped_profiler_info CuptiMetric get_predefined_cupti_metrics "
    "set_kernel_profiler_metrics set_kernel_profiler_toolkit".split(),
)
def test_other_profilers_are_refused(name):
    with pytest.raises(UnsupportedError, match="is not supported"):
        getattr(ti.profiler, name)("cupti")


def test_the_default_toolkit_is_accepted():
    assert ti.profiler.set_kernel_profiler_toolkit("default")


def test_diagnose_is_the_doctor(capsys):
    ti.tools.diagnose.main()
    assert capsys.readouterr().out.startswith(f"fieldnote {ti.__fieldnote_version__},")


def test_directions_and_angles():
    assert ti.ui.utils.euler_to_vec(np.pi / 2, np.pi / 6).to_list() == pytest.approx([0.75**0.5, 0.5, 0])
    assert ti.ui.utils.vec_to_euler(3 * ti.ui.utils.euler_to_vec(-2.5, 0.4)) == pytest.approx((-2.5, 0.4))


def test_a_windows_last_image_outlasts_show():
    gui = ti.GUI(res=(4, 2), show_gui=False)
    assert gui.img.shape == (4, 2, 4) and not gui.img.any()
    for shade in 0.2, 0.6:
        image = np.full((4, 2), shade)
        gui.set_image(image)
        gui.show()
        image[...] = 0
        assert gui.img[3, 1] == pytest.approx([shade, shade, shade, 1], abs=0.005)
    assert gui.get_image() is gui.img and not gui.img[..., :3].any()


def test_paddle_tensors(arch):
    paddle = pytest.importorskip("paddle")
    field = ti.Struct.field({"mass": ti.f64, "cell": ti.math.ivec2}, shape=3)
    field.from_paddle({"mass": paddle.ones([3]), "cell": paddle.arange(6).reshape([3, 2])})
    tensors = field.to_paddle(paddle.CPUPlace())
    assert (tensors["mass"].dtype, tensors["mass"].tolist()) == (paddle.float64, [1, 1, 1])
    assert tensors["cell"].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert field.cell.to_paddle(keep_dims=True).shape == [3, 2, 1]


def test_departures_in_python():
    vector = ti.Vector([1, 2])
    assert type(vector[0]) is int and type(ti.Vector([1.0])[0]) is float
    assert (ti.round(2.5), ti.round(-0.5), (vector > 0).sum()) == (3, -1, 2)
    typed = ti.math.ivec2(1, 2)
    vector[0] = typed[0] = 1.5
    assert (vector[0], typed[0]) == (1.5, 1)


def test_a_type_declared_with_float_follows_init(arch):
    pair = ti.types.vector(2, float)
    arch(default_fp=ti.f16)
    assert pair.field(shape=1).dtype == ti.f16


def test_imwrite_rounds_to_nearest(tmp_path):
    ti.tools.imwrite(np.array([[0.999, 0.001]]), tmp_path / "a.png")
    assert ti.tools.imread(tmp_path / "a.png")[0, :, 0].tolist() == [255, 0]
