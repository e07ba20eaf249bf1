"""Videos, made by ffmpeg from numbered frames."""

import os
import shutil
import subprocess
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .image import imwrite


class VideoManager:
    """Saves frames in `output_dir`/frames, and joins them into an MP4 and a GIF in `output_dir`.

    Args:
        video_filename: the videos' name, by default "video".
        width, height: the videos' size, by default the first frame's.
        post_processor: an object whose `process(image)` returns the frame to save.
        automatic_build: also makes the videos after 4, 8, 16 and so on frames, so a long run can be previewed.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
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
        return os.path.join(self.directory, os.path.splitext(self.video_filename or "video")[0] + suffix)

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
        # An earlier, longer run may have left more frames in the folder.
        frames = f"trim=end_frame={self.frame_counter},scale={self.width}:{self.height}"
        if mp4:
            # Players want H.264 with colour at half resolution, which needs even sides.
            self._ffmpeg(
                ".mp4", f"{frames},pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p", "-c:v", "libx264", "-crf", "18"
            )
        if gif:
            self._ffmpeg(".gif", f"{frames},split[a][b];[a]palettegen[p];[b][p]paletteuse")

    def _no_ffmpeg(self) -> str:
        return f"making a video needs the program ffmpeg on the PATH; the frames are in {self.frame_directory}"

    def _ffmpeg(self, suffix: str, filters: str, *options: str) -> None:
        # Absolute paths cannot be taken for options or protocols.
        pattern = os.path.abspath(self.frame_directory).replace("%", "%%") + "/%06d.png"
        target = os.path.abspath(self.get_output_filename(suffix))
        source = ["-framerate", str(self.framerate), "-i", pattern]
        command = ["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *source, "-vf", filters, *options, target]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise RuntimeError(f"ffmpeg could not make {target}: {done.stderr.strip()}")
