"""Read frames from a video file with PyAV."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from searchlab.errors import UserError
from searchlab.video.ingest.packets import PacketIndex, create_error, iter_packets, open_stream
from searchlab.video.ingest.timeline import RATE_TOLERANCE, Timeline, estimate_spacing

PERIOD_TOLERANCE = 0.2  # Relative. Matroska rounds timestamps to milliseconds.
MAX_IRREGULAR_FRACTION = 0.1  # With more irregular steps, a video has a variable rate rather than dropped frames.


class VideoFile:
    """The constructor scans the packets without decoding them, so that labels are checked before any costly work."""

    def __init__(self, path: Path, fps: float | None, source_fps: float | None) -> None:
        self.path = path
        self._packets = PacketIndex(path)
        seconds = self._packets.seconds
        self._video_fps = video_fps = self._estimate_fps()
        stored_indices = np.arange(len(seconds))
        frames = self._compute_timed_indices() if self._has_constant_rate() else stored_indices
        every_frame = Timeline(
            frames, stored_indices, len(frames), seconds, video_fps, video_fps, has_explicit_frames=False
        )
        self.timeline = every_frame.sample_frames(fps or min(1, video_fps), path)
        if source_fps and abs(source_fps / video_fps - 1) > RATE_TOLERANCE:  # It was resampled after it was labelled.
            frames = np.rint(seconds[self.timeline.source_indices] * source_fps).astype(np.int64)
            if (np.diff(frames) < 1).any():
                raise UserError(f"--source-fps {source_fps:g} is less than the rate that {path} is sampled at.")
            self.timeline = replace(self.timeline, frames=frames, source_fps=source_fps)

    def match_label_count(self, frame_count: int) -> None:
        """Number the frames as labels of `frame_count` frames do. Programs differ on whether missing frames count."""
        if self.timeline.source_fps != self._video_fps:
            return
        stored_indices = np.arange(len(self._packets.seconds))
        timed_indices = self._compute_timed_indices()
        for frames in (timed_indices, stored_indices, timed_indices + self._packets.undecodable_start_count):
            if frames[-1] + 1 == frame_count:
                self.timeline = replace(self.timeline, frames=frames[self.timeline.source_indices])
                return

    def list_files(self) -> list[Path]:
        return [self.path]

    def compute_digest(self) -> str:
        return f"{len(self._packets.seconds)} {self._packets.checksum}"

    def iter_images(self) -> Iterator[Image.Image]:
        reformatter = VideoReformatter()
        transposes = None
        with open_stream(self.path) as (container, stream):
            pixel_aspect_ratio = stream.sample_aspect_ratio or 1
            for frame in self._select_frames(container, stream):
                if transposes is None:
                    transposes = _list_transposes(frame)
                width = max(1, round(frame.width * pixel_aspect_ratio))
                image = Image.fromarray(reformatter.reformat(frame, width, format="rgb24", threads=1).to_ndarray())
                for transpose in transposes:
                    image = image.transpose(transpose)
                yield image

    def _estimate_fps(self) -> float:
        seconds = self._packets.seconds
        spacing = estimate_spacing(seconds)
        if not spacing:
            raise UserError(f"Most frames of {self.path} share their timestamp with another. Encode the video again.")
        declared_fps = self._packets.declared_fps
        is_as_declared = len(seconds) == 1 or abs(declared_fps * spacing - 1) < RATE_TOLERANCE
        return declared_fps if declared_fps and is_as_declared else 1 / spacing

    def _compute_timed_indices(self) -> np.ndarray:
        """Return each stored frame's index if dropped frames are counted."""
        steps = np.diff(self._packets.seconds * self._video_fps, prepend=-1)
        return np.rint(steps).clip(1).astype(np.int64).cumsum() - 1

    def _has_constant_rate(self) -> bool:
        """Return whether frames are one period apart, except where some were dropped. AVI has no other timing."""
        steps = np.diff(self._packets.seconds) * self._video_fps
        irregular_count = (np.abs(steps - 1) > PERIOD_TOLERANCE).sum()
        return self._packets.is_avi or bool(irregular_count <= MAX_IRREGULAR_FRACTION * len(steps))

    def _select_frames(self, container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Yield the timeline's frames."""
        indices = self.timeline.source_indices
        can_skip = self._packets.is_reordered or self._packets.has_only_keyframes
        decoded_count = 0
        yielded_count = 0
        for frame in self._decode_packets(container, stream, set(indices.tolist()) if can_skip else None):
            if frame.pts == -1:
                continue
            index = frame.pts if can_skip else decoded_count
            decoded_count += 1
            if frame.is_corrupt:
                raise create_error(self.path, f"frame {index} is damaged")
            if yielded_count < len(indices) and index == indices[yielded_count]:
                yielded_count += 1
                yield frame
        frame_count = len(self._packets.seconds)
        if yielded_count < len(indices):
            raise create_error(self.path, f"frame {indices[yielded_count]} cannot be decoded")
        if not can_skip and decoded_count != frame_count:
            raise create_error(self.path, f"only {decoded_count} of its {frame_count} frames can be decoded")

    def _decode_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream, selected: set[int] | None
    ) -> Iterator[av.VideoFrame]:
        """Yield frames with their index as `pts`. Skip those that are not `selected` and that no frame refers to."""
        decoder = stream.codec_context
        if (self._packets.packet_frames >= 0).all():  # After a cut, H.264 reports the missing references as errors.
            decoder.options = {"err_detect": "explode"}
        decoder.thread_count = 1  # Videos run concurrently, and threads would hide decoding errors.
        packets = enumerate(iter_packets(container, stream))
        for segment in self._packets.decodable_segments:
            for packet_index, packet in packets:
                packet.pts = int(self._packets.packet_frames[packet_index])
                should_skip = selected is not None and packet.pts not in selected
                if packet_index >= segment.start and not (should_skip and self._packets.has_only_keyframes):
                    decoder.skip_frame = "NONREF" if should_skip else "DEFAULT"
                    yield from packet.decode()
                if packet_index + 1 == segment.stop:
                    break
            decoder.skip_frame = "DEFAULT"
            yield from decoder.decode(None)
            decoder.flush_buffers()


def _list_transposes(frame: av.VideoFrame) -> list[Image.Transpose]:
    """Return the operations that apply the frame's display matrix: a rotation by right angles, and any mirroring."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return []
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]  # [x, y] @ matrix is the displayed point
    swaps_axes = abs(matrix[0, 1]) > abs(matrix[0, 0])
    x_scale, y_scale = (matrix[::-1] if swaps_axes else matrix).diagonal()
    conditions = {
        Image.Transpose.TRANSPOSE: swaps_axes,
        Image.Transpose.FLIP_LEFT_RIGHT: x_scale < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: y_scale < 0,
    }
    return [transpose for transpose, applies in conditions.items() if applies]
