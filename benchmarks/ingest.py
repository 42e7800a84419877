"""CPU time of video ingest against bare decoding plus the bare encoder, on one thread.

Ingest is timed whole: scanning the video, reading labels at 25 fps, loading weights, encoding and publishing. Bare
decoding converts no frame, and the bare encoder is ingest's own tuned ResNet-50, loaded and given precomputed crops.
Imports are excluded on both sides. The video is --video, or a surgical clip from SEARCHLAB_TEST_DATA, repeated.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import av
import numpy as np

from benchmarks.table import Row, run_benchmark
from searchlab.metrics.surgical import CHOLEC80
from searchlab.video.ingest import (
    IngestOptions,
    build_dataset,
    create_pixel_encoder,
    create_resnet50_encoder,
    plan_files,
    read_rows,
)


def repeat_clip(clip, path, repeat_count):
    """Copy the packets of `clip` to `path` without encoding them again. Return the number of frames."""
    frame_count = 0
    with av.open(path, "w") as output:
        with av.open(clip) as source:
            stream = output.add_stream_from_template(source.streams.video[0])
            duration = source.streams.video[0].duration
        for repetition in range(repeat_count):
            with av.open(clip) as source:
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts += repetition * duration
                        packet.dts += repetition * duration
                        packet.stream = stream
                        output.mux(packet)
                        frame_count += 1
    return frame_count


def decode_video(path):
    with av.open(path) as source:
        source.streams.video[0].codec_context.thread_count = 1
        for _ in source.decode(video=0):
            pass


def measure_ingest(clip, times, rounds):
    if not clip and "SEARCHLAB_TEST_DATA" not in os.environ:
        print("Skipped: give --video, or set SEARCHLAB_TEST_DATA.", file=sys.stderr)
        return
    clip = clip or Path(os.environ["SEARCHLAB_TEST_DATA"], "as-found/clip-854x480-25fps.mp4")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SEARCHLAB_HOME"] = str(Path(directory, "home"))
        video = Path(directory, "videos/video01.mp4")
        video.parent.mkdir()
        frame_count = repeat_clip(clip, video, times)
        labels = "".join(f"{frame}\t{CHOLEC80[7 * frame // frame_count]}\n" for frame in range(frame_count))
        video.with_name("video01-phase.txt").write_text("Frame\tPhase\n" + labels)
        crops = np.concatenate([rows for _, rows in read_rows(video, create_pixel_encoder(224))])
        encode = create_resnet50_encoder().load()
        encode(crops[:4])
        options = IngestOptions("videos", video.parent, phases=video.parent)
        jobs = {
            "decoding": lambda _: decode_video(video),
            "encoder": lambda _: encode(crops),
            "resnet50": lambda name: build_dataset(name, plan_files(options, create_resnet50_encoder())),
            "pixels": lambda name: build_dataset(name, plan_files(options, create_pixel_encoder())),
        }
        durations = {job: [] for job in jobs}
        for round_index in range(rounds):
            for job, run_job in jobs.items():
                start_time = time.process_time()
                run_job(f"{job}-{round_index}")
                durations[job].append(time.process_time() - start_time)

    seconds = {job: float(np.median(values)) for job, values in durations.items()}
    title = f"Ingest of {frame_count:,} frames into {len(crops)} rows"
    baseline_seconds = seconds["decoding"] + seconds["encoder"]
    yield Row(f"{title}, resnet50", seconds["resnet50"], "s", "bare decoding plus the bare encoder", baseline_seconds)
    yield Row(f"{title}, pixels", seconds["pixels"], "s", "bare decoding", seconds["decoding"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", dest="clip", type=Path)
    parser.add_argument("--times", type=int, default=5, help="how many times the clip is repeated")
    parser.add_argument("--rounds", type=int, default=3)
    run_benchmark(parser, measure_ingest)
