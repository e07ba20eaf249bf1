"""Videos, made by ffmpeg from numbered frames or from other videos."""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from .image import imread, imwrite

_File = str | os.PathLike[str]
_VIDEO_SUFFIX = re.compile(r"\.(mp4|gif|avi|mov|mkv|webm)$", re.IGNORECASE)
_NO_FFMPEG = "making a video needs the program ffmpeg on the PATH"


class VideoManager:
    """Saves frames in `output_dir`/frames, and joins them into an MP4 and a GIF in `output_dir`.

    Args:
        video_filename: the videos' name, by default "video". A video format's suffix is dropped from it.
        width, height: the videos' size, by default the first frame's.
        post_processor: an object whose `process(image)` returns the frame to save.
        automatic_build: also makes the videos after 4, 8, 16 and so on frames, so a long run can be previewed.
    """

    def __init__(
        self,
        output_dir: _File,
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Any = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None):
            raise ValueError("give both width and height, or neither")
        self.directory, self.video_filename = os.fspath(output_dir), video_filename
        self.width, self.height, self.framerate = width, height, framerate
        self.post_processor, self.automatic_build = post_processor, automatic_build
        self.frame_directory = os.path.join(self.directory, "frames")
        self.frame_counter = 0
        os.makedirs(self.frame_directory, exist_ok=True)

    def get_output_filename(self, suffix: str) -> str:
        """The path of the video with this suffix, such as ".mp4"."""
        return os.path.join(self.directory, _VIDEO_SUFFIX.sub("", os.fspath(self.video_filename or "video")) + suffix)

    def get_frame_directory(self) -> str:
        """The folder that holds the frames."""
        return self.frame_directory

    def _frame_path(self, number: int) -> Path:
        return Path(self.frame_directory, f"{number:06}.png")

    def write_frame(self, img: Any) -> None:
        """Saves the next frame, which is an image as `imwrite` takes it."""
        image = self.post_processor.process(img) if self.post_processor else img
        imwrite(image, self._frame_path(self.frame_counter))
        if self.width is None:
            self.width, self.height = image.shape[:2]
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter >= 4 and self.frame_counter.bit_count() == 1:
            if shutil.which("ffmpeg"):
                self.make_video()
            else:
                warnings.warn(self._no_ffmpeg(), stacklevel=2)

    def write_frames(self, images: Iterable[Any]) -> None:
        """Saves each image as a frame."""
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Deletes the frames that this object saved. The next frame begins a new video."""
        for number in range(self.frame_counter):
            self._frame_path(number).unlink(missing_ok=True)
        self.frame_counter = 0

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        """Joins the frames saved so far."""
        if not (self.frame_counter and self.width and self.height):
            raise ValueError("there are no frames yet; call write_frame first")
        if not shutil.which("ffmpeg"):
            raise FileNotFoundError(self._no_ffmpeg())
        source = _frames(self.frame_directory, "%06d.png", self.framerate)
        # An earlier, longer run may have left more frames in the folder.
        filters = f"trim=end_frame={self.frame_counter},scale={self.width}:{self.height}"
        for suffix in [".mp4"] * bool(mp4) + [".gif"] * bool(gif):
            _encode(source, filters, self.get_output_filename(suffix))

    def _no_ffmpeg(self) -> str:
        return f"{_NO_FFMPEG}; the frames are in {self.frame_directory}"


def make_video(
    input_files: Sequence[_File] | _File,
    width: int = 0,
    height: int = 0,
    frame_rate: float = 24,
    crf: int = 20,
    output_path: _File = "video.mp4",
) -> None:
    """Joins a list of image files at the first one's size, or those of a pattern such as "%04d.png" at this size.

    A lower `crf` gives a better and larger MP4.
    """
    if isinstance(input_files, str | os.PathLike):
        return _encode(_frames(".", input_files, frame_rate), f"scale={width}:{height}", output_path, crf)
    if not input_files:
        raise ValueError("a video needs at least one image")
    suffix = Path(input_files[0]).suffix
    with tempfile.TemporaryDirectory() as folder:
        for number, file in enumerate(input_files):
            Path(folder, f"{number}{suffix}").symlink_to(Path(file).resolve(strict=True))
        _encode(_frames(folder, f"%d{suffix}", frame_rate), "null", output_path, crf)


def mp4_to_gif(input_fn: _File, output_fn: _File, framerate: float) -> None:
    """Saves a video as a GIF with this many frames a second."""
    _encode(_video(input_fn), f"fps={framerate}", output_fn)


def scale_video(input_fn: _File, output_fn: _File, ratiow: float, ratioh: float) -> None:
    """Saves a video with its width and its height multiplied by these."""
    _encode(_video(input_fn), f"scale=iw*{ratiow}:ih*{ratioh}", output_fn)


def crop_video(input_fn: _File, output_fn: _File, x_begin: float, x_end: float, y_begin: float, y_end: float) -> None:
    """Saves a part of a video, whose picture is the unit square with y up."""
    size = f"w=round(iw*{x_end - x_begin}):h=round(ih*{y_end - y_begin})"
    _encode(_video(input_fn), f"crop={size}:x=iw*{x_begin}:y=ih*{1 - y_end}", output_fn)


def accelerate_video(input_fn: _File, output_fn: _File, speed: float) -> None:
    """Saves a video that plays `speed` times as fast."""
    _encode(_video(input_fn), f"setpts=PTS*{1 / speed}", output_fn)


def interpolate_frames(frame_dir: _File, mul: int = 4) -> None:
    """Fades each PNG of a folder into the next in `mul` steps, and saves them as interpolated/00000.png and so on."""
    files = sorted(Path(frame_dir).glob("*.png"))
    if not files or mul < 1:
        raise ValueError(f"expected PNG files in {os.fspath(frame_dir)} and a positive mul, got {len(files)} and {mul}")
    pairs = pairwise(imread(file, 3) / 255 for file in files)
    fades = (start + (end - start) * (step / mul) for start, end in pairs for step in range(mul))
    os.makedirs("interpolated", exist_ok=True)
    for number, image in enumerate(chain(fades, [imread(files[-1], 3)])):
        imwrite(image, f"interpolated/{number:05}.png")


def _video(file: _File) -> list[str]:
    # An absolute path cannot be taken for an option or a protocol.
    return ["-i", os.path.abspath(file)]


def _frames(folder: _File, pattern: _File, rate: float) -> list[str]:
    return ["-framerate", str(rate), *_video(Path(os.path.abspath(folder).replace("%", "%%"), pattern))]


def _encode(source: list[str], filters: str, output: _File, crf: int = 18) -> None:
    """Runs ffmpeg. The output's suffix chooses the format."""
    if not shutil.which("ffmpeg"):
        raise FileNotFoundError(_NO_FFMPEG)
    target = os.path.abspath(output)
    if target.lower().endswith(".gif"):
        filters += ",split[a][b];[a]palettegen[p];[b][p]paletteuse"
    else:
        # Players want colour at half resolution, which needs even sides.
        filters += ",pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p"
    codec = ["-c:v", "libx264", "-crf", str(crf)] if target.lower().endswith(".mp4") else []
    command = ["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *source, "-vf", filters, *codec, target]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(f"ffmpeg could not make {target}: {done.stderr.strip()}")
