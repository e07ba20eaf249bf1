import base64
import shutil
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from fieldnote import tools
from PIL import Image, ImageSequence


@pytest.mark.parametrize("name", ["a b.png", "ü.BMP"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_images_survive_a_round_trip(tmp_path, name, channels):
    image = np.random.default_rng(0).integers(0, 256, (7, 5, channels), np.uint8)
    tools.imwrite(image / 255, tmp_path / name)
    np.testing.assert_array_equal(tools.imread(tmp_path / name, channels), image)
    top_left = Image.open(tmp_path / name).convert("RGB").getpixel((0, 0))
    assert top_left[0] == image[0, -1, 0]


def test_jpeg_is_close(tmp_path):
    image = np.dstack([*np.indices((64, 32)) / 64, np.ones((64, 32)), np.ones((64, 32))])
    tools.imwrite(image, tmp_path / "a.jpg")
    np.testing.assert_allclose(tools.imread(tmp_path / "a.jpg") / 255, image[..., :3], atol=0.03)
    tools.imwrite(image[..., 0], tmp_path / "a.jpg")
    np.testing.assert_allclose(tools.imread(tmp_path / "a.jpg") / 255, image[..., :1], atol=0.03)


def test_a_failed_write_keeps_the_old_file_and_a_failed_read_names_it(tmp_path):
    (tmp_path / "notes.png").write_text("precious")
    with pytest.raises(ValueError, match="1, 3 or 4 components"):
        tools.imwrite(np.zeros((4, 4, 5)), tmp_path / "notes.png")
    assert (tmp_path / "notes.png").read_text() == "precious"
    with pytest.raises(ValueError, match="cannot read .*notes.png"):
        tools.imread(tmp_path / "notes.png")
    tools.imwrite(np.zeros((64, 64)), tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:120])
    with pytest.raises(ValueError, match="cannot read .*cut.jpg"):
        tools.imread(tmp_path / "cut.jpg")


def test_grey_deep_palette_and_transparent_files_give_their_pixels(tmp_path):
    shades = np.random.default_rng(0).integers(0, 256, (5, 7), np.uint8)
    opaque, palette = np.full_like(shades, 255), Image.fromarray(shades).convert("P")
    palette.putpalette([part for index in range(256) for part in (255 - index, index, 0)])
    grey, coloured = [shades] * 3, [255 - shades, shades, 0 * shades]
    files = {
        "grey.png": (Image.fromarray(shades), {}, 1, [*grey, opaque]),
        "bits.png": (Image.fromarray(shades > 127), {}, 1, [opaque * (shades > 127)] * 3 + [opaque]),
        "deep.png": (Image.fromarray(shades * np.uint16(257)), {}, 1, [*grey, opaque]),
        "grey and alpha.png": (Image.fromarray(np.dstack([shades, ~shades])), {}, 2, [*grey, ~shades]),
        "palette.png": (palette, {}, 3, [*coloured, opaque]),
        "palette.bmp": (palette, {}, 3, [*coloured, opaque]),
        "palette and alpha.png": (palette, {"transparency": bytes(range(256))}, 4, [*coloured, shades]),
        "misnamed.jpg": (palette, {"format": "png"}, 3, [*coloured, opaque]),
    }
    for name, (image, options, channels, planes) in files.items():
        image.save(tmp_path / name, **options)
        assert tools.imread(tmp_path / name).shape == (7, 5, channels), name
        np.testing.assert_array_equal(tools.imread(tmp_path / name, 4), np.rot90(np.dstack(planes), -1), name)


@pytest.mark.parametrize(("mode", "options"), [("L", {}), ("CMYK", {}), ("RGB", {"progressive": True})])
def test_each_kind_of_jpeg_gives_its_colours(tmp_path, mode, options):
    image = Image.new("RGB", (9, 9), (200, 100, 50)).convert(mode)
    image.save(tmp_path / "a.jpg", quality=95, **options)
    assert tools.imread(tmp_path / "a.jpg", 3)[4, 4] == pytest.approx(image.convert("RGB").getpixel((4, 4)), abs=3)
    assert tools.imread(tmp_path / "a.jpg", 1)[4, 4, 0] == pytest.approx(124, abs=3)


def test_an_image_past_the_limit_is_refused_before_it_is_made(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    file = bytearray((tmp_path / "a.png").read_bytes())
    file[16:24] = struct.pack(">2I", 60_000, 60_000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    (tmp_path / "a.png").write_bytes(file)
    with pytest.raises(ValueError, match="60000 x 60000 pixels, and the limit is 268435456"):
        tools.imread(tmp_path / "a.png")
    with pytest.raises(ValueError, match="at most 268435456 pixels"):
        tools.imwrite(np.broadcast_to(0.0, (10**6, 10**6)), tmp_path / "b.png")
    with pytest.raises(ValueError, match="at most 268435456 pixels"):
        tools.imresize(np.zeros((2, 2)), 10**6)
    with pytest.raises(ValueError, match="at most 65500 pixels"):
        tools.imwrite(np.zeros((70_000, 1)), tmp_path / "b.jpg")


def test_imresize():
    image = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(tools.imresize(image, 6), np.kron(image, np.ones((3, 2))))
    assert tools.imresize(image, 1, 2).tolist() == [[0, 1]]


def triangle_writer():
    writer = tools.PLYWriter(3, 1, comment="two\nlines")
    writer.add_vertex_pos(*np.eye(3) / 2)
    writer.add_vertex_channel("uv", "uchar", np.arange(6).reshape(3, 2))
    writer.add_faces(np.array([2, 0, 1]))
    writer.add_face_id()
    return writer


def test_ply_as_text_and_binary(tmp_path):
    triangle_writer().export_frame_ascii(7, tmp_path / "mesh.ply")
    header, body = (tmp_path / "mesh_000007.ply").read_text().split("end_header\n")
    assert header.splitlines() == [
        *["ply", "format ascii 1.0", "comment two", "comment lines", "element vertex 3"],
        *["property float x", "property float y", "property float z", "property uchar uv_1", "property uchar uv_2"],
        *["element face 1", "property list uchar int vertex_indices", "property int id"],
    ]
    assert body == "0.5 0 0 0 1\n0 0.5 0 2 3\n0 0 0.5 4 5\n3 2 0 1 0\n"
    triangle_writer().export(tmp_path / "mesh.ply")
    binary = (tmp_path / "mesh.ply").read_bytes().split(b"end_header\n")[1]
    assert struct.unpack("<" + "3f2B" * 3 + "B4i", binary) == tuple(map(float, body.split()))


def test_ply_refuses_what_would_make_a_broken_file():
    with pytest.warns(UserWarning, match="skipping 'mass': its type 'real'"):
        triangle_writer().add_vertex_channel("mass", "real", np.zeros(3))
    with pytest.raises(IndexError, match="index 3 is outside"):
        triangle_writer().add_faces([0, 1, 3])
    with pytest.raises(ValueError, match="vertex count is 3"):
        triangle_writer().add_vertex_piece(np.zeros(6))


@pytest.mark.parametrize(("shape", "extent"), [((2, 3), "0 2 0 3 0 0"), ((2, 3, 4), "0 2 0 3 0 4")])
def test_vtk_runs_fastest_along_x(tmp_path, shape, extent):
    values = np.random.default_rng(0).random(shape, np.float32)
    tools.write_vtk(values, tmp_path / "<heat>")
    piece = ElementTree.parse(tmp_path / "<heat>.vtr").find(".//Piece")
    array = piece.find("CellData/DataArray")
    assert (piece.get("Extent"), array.get("Name"), array.get("type")) == (extent, "<heat>", "Float32")
    assert base64.b64decode(array.text) == struct.pack("<Q", values.nbytes) + values.T.tobytes()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_a_video_has_this_runs_frames_alone(tmp_path):
    for count in (5, 3):
        video = tools.VideoManager(tmp_path / "100% done; $(x)", automatic_build=False)
        video.write_frames(np.full((33, 21), shade / 4) for shade in range(count))
    video.make_video()
    with Image.open(video.get_output_filename(".gif")) as film:
        shades = [frame.convert("L").getpixel((5, 5)) for frame in ImageSequence.Iterator(film)]
    assert shades == pytest.approx([0, 64, 128], abs=2)
    with open(video.get_output_filename(".mp4"), "rb") as file:
        assert b"avc1" in file.read()


def test_without_ffmpeg_the_frames_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    video = tools.VideoManager(tmp_path)
    with pytest.warns(UserWarning, match="needs the program ffmpeg"):
        video.write_frames(np.zeros((4, 8, 8)))
    with pytest.raises(FileNotFoundError, match="needs the program ffmpeg"):
        video.make_video()
    assert len(list((tmp_path / "frames").iterdir())) == 4


@pytest.mark.parametrize("name", ["run_0.5", "run_0.5.mp4", "run_0.5.GIF"])
def test_a_videos_name_keeps_its_dots(tmp_path, name):
    assert tools.VideoManager(tmp_path, name).get_output_filename(".gif") == str(tmp_path / "run_0.5.gif")
