"""Index a video file's packets without decoding it: which frames it shows, in what order, and when."""

import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np

from searchlab.errors import UserError
from searchlab.video.ingest.timeline import estimate_spacing

MAX_JUMP_SECONDS = 10  # As in FFmpeg, a longer jump in a transport or program stream starts a new segment.


class PacketIndex:
    """Arrays named `packet_*` have one item per non-empty packet, in decoding order.

    A segment is a run of packets on one clock. Concatenated transport or program streams have several.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_stream(path) as (container, stream):
            self.is_avi = container.format.name == "avi"
            self.declared_fps = float(stream.guessed_rate or 0)
            self.seconds_per_tick = float(stream.time_base or 0)
            may_have_segments = bool(container.format.flags & av.format.Flags.ts_discont.value)
            timestamps, decoding_timestamps, is_key, is_shown = self._scan_packets(container, stream, may_have_segments)
        steps = np.diff(decoding_timestamps) * self.seconds_per_tick
        starts_segment = (steps < 0) | (steps > MAX_JUMP_SECONDS) | ((steps == 0) & is_key[1:])
        boundaries = np.flatnonzero(starts_segment & may_have_segments) + 1
        segments = [slice(start, stop) for start, stop in pairwise([0, *boundaries, len(timestamps)])]
        self.has_only_keyframes = bool(is_key[is_shown].all())
        self.decodable_segments = [slice(part.start + int(is_key[part].argmax()), part.stop) for part in segments]
        """Each segment's packets from its first keyframe on."""
        is_decodable = self._find_decodable_packets(timestamps, is_shown)
        self.undecodable_start_count = int((is_shown & ~is_decodable)[segments[0]].sum())
        """The number of frames before the first that can be decoded. They are not part of the video."""
        if not is_decodable.any():
            raise create_error(path, "it has no frame that can be decoded")

        shown_timestamps = _join_segments([timestamps[part] for part in segments])[is_decodable]
        # Timestamps that show the decoder's reordering identify frames reliably, except in AVI.
        self.is_reordered = bool((np.diff(shown_timestamps) < 0).any()) and not self.is_avi
        order = np.argsort(shown_timestamps, kind="stable")
        self.packet_frames = np.full(len(timestamps), -1)
        """The index of each packet's frame in `seconds`, or -1 if it is not shown."""
        self.packet_frames[np.flatnonzero(is_decodable)[order]] = np.arange(len(order))
        has_dropped_start = self.is_avi and not self.undecodable_start_count  # AVI counts dropped frames from 0.
        origin = 0 if has_dropped_start else shown_timestamps.min()
        self.seconds = (shown_timestamps[order] - origin) * self.seconds_per_tick

    def _scan_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream, may_have_segments: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Validate the packets. Return their presentation and decoding timestamps, and keyframe and shown flags."""
        records = array("q")
        end_timestamp = 0
        self.checksum = 0
        for packet in iter_packets(container, stream):
            decoding_timestamp = packet.pts if packet.dts is None else packet.dts
            timestamp = decoding_timestamp if packet.pts is None or self.is_avi else packet.pts
            if timestamp is None or decoding_timestamp is None:
                raise UserError(f"The video {self.path} has no timestamps. Copy it into an .mp4 or .mkv file.")
            records.extend(
                (timestamp, decoding_timestamp, packet.is_keyframe, not packet.is_discard, packet.is_corrupt)
            )
            if not packet.is_discard:
                end_timestamp = max(end_timestamp, timestamp + (packet.duration or 0))
                self.checksum = zlib.crc32(packet, self.checksum)
        timestamps, decoding_timestamps, *flags = np.array(records).reshape(-1, 5).T
        is_key, is_shown, is_corrupt = (values.astype(bool) for values in flags)
        if not is_shown.any() or not self.seconds_per_tick:
            raise create_error(self.path, "it has no frames")
        for index in np.flatnonzero(is_corrupt):
            # Concatenation resets the continuity counter, which flags an intact packet just before the new segment.
            following = slice(index + 1, index + 3)
            is_at_join = is_key[following].any() or (decoding_timestamps[following] < decoding_timestamps[index]).any()
            if not (may_have_segments and is_at_join):
                raise create_error(self.path, f"frame {index} is damaged or truncated")
        duration = (end_timestamp - min(0, timestamps[is_shown].min())) * self.seconds_per_tick
        declared_duration = 0 if may_have_segments else _get_declared_seconds(container, stream)
        if duration < declared_duration - 1:
            cause = f"it ends after {duration:.1f} s, and its header states {declared_duration:.1f} s"
            raise create_error(self.path, cause)
        return timestamps, decoding_timestamps, is_key, is_shown

    def _find_decodable_packets(self, timestamps: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
        """Frames that follow the first keyframe but are shown before it may need missing frames. Try to decode them."""
        is_decodable = np.zeros_like(is_shown)
        for segment in self.decodable_segments:
            is_decodable[segment] = is_shown[segment]
            if (is_shown[segment] & (timestamps[segment] < timestamps[segment.start])).any():
                is_decodable[segment] &= timestamps[segment] >= self._decode_first_timestamp(segment, timestamps)
        return is_decodable

    def _decode_first_timestamp(self, segment: slice, timestamps: np.ndarray) -> int:
        with open_stream(self.path) as (container, stream):
            packets = islice(iter_packets(container, stream), segment.start, segment.stop)
            for packet, timestamp in zip(packets, timestamps[segment].tolist(), strict=True):
                packet.pts = timestamp
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        if not frame.is_corrupt and frame.pts is not None:
                            return frame.pts
        return int(timestamps[segment.start])


def iter_packets(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)


@contextmanager
def open_stream(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    try:
        # A playlist with a video's suffix must not make FFmpeg open URLs.
        with av.open(str(path.absolute()), container_options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise create_error(path, "it has no video stream")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise create_error(path, error.strerror or str(error)) from error


def create_error(path: Path, cause: str) -> UserError:
    return UserError(f"The video {path} is corrupt or unreadable: {cause}. Copy it again, or remove it.")


def _join_segments(segments: list[np.ndarray]) -> np.ndarray:
    """Shift each segment's timestamps so that it starts one frame after the previous segment's last frame."""
    joined = [segments[0].copy()]
    for timestamps in segments[1:]:
        previous = joined[-1]
        earlier = np.sort(previous)[:-1]
        period = round(estimate_spacing(earlier))
        if len(earlier) > 1:  # FFmpeg may have inferred the last frame's timestamp from the next segment's clock.
            previous[previous.argmax()] = earlier[-1] + period
        joined.append(timestamps - timestamps.min() + previous.max() + period)
    return np.concatenate(joined)


def _get_declared_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if clock_time := stream.metadata.get("DURATION"):  # Matroska
        return sum(float(part) * 60**exponent for exponent, part in enumerate(reversed(clock_time.split(":"))))
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0
