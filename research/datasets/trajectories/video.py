"""Frames of a video file, by their times."""

from pathlib import Path

import av
import numpy as np

from research.errors import InputError


def _opened(path: Path) -> av.container.InputContainer:
    # FFmpeg would take a playlist for a video, and follow it to any file or address.
    return av.open(str(path.absolute()), options={"format_whitelist": "mov,mp4,matroska,webm,avi"})


def measure(path: Path) -> tuple[tuple[int, int], float]:
    """Height and width, and the duration in seconds."""
    with _opened(path) as container:
        stream = container.streams.video[0]
        seconds = stream.duration * stream.time_base if stream.duration else container.duration / av.time_base  # type: ignore[operator]
        return (stream.height, stream.width), float(seconds)


def frames_at(path: Path, seconds: np.ndarray, period: float, size: tuple[int, int], place: str) -> np.ndarray:
    """The nearest frame to each of the rising times, as RGB [N, H, W, 3]. `period` is the time between frames."""
    frames, found = np.zeros((len(seconds), *size, 3), np.uint8), 0
    with _opened(path) as container:
        stream = container.streams.video[0]
        assert stream.time_base is not None
        origin = float((stream.start_time or 0) * stream.time_base)
        period = 1 / float(stream.average_rate) if stream.average_rate else period
        container.seek(int((origin + seconds[0]) / stream.time_base), stream=stream)  # to the key frame before
        for frame in container.decode(stream):
            reached = int(np.searchsorted(seconds, frame.time - origin + period / 2))
            if reached > found:
                frames[found:reached] = frame.to_ndarray(format="rgb24", height=size[0], width=size[1])
                found = reached
            if found == len(seconds):
                return frames
    raise InputError(f"{place}: the video is truncated: it has no frame at {seconds[found]:.2f} s.")
