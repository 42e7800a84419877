"""Encode a plan's videos and publish the dataset. Each encoded video is a work file, so an ingest can resume."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from searchlab.errors import Failure, UserError
from searchlab.filesystem import create_file_atomically, write_text_atomically
from searchlab.store import Store
from searchlab.video.data import Description, Video
from searchlab.video.dataset import VideoDataset
from searchlab.video.ingest.dataset_plan import DatasetPlan, PlannedVideo
from searchlab.video.ingest.encoders import Encoder
from searchlab.video.ingest.features import FeatureFile
from searchlab.video.ingest.leakage import check_copies, check_encoder_overlap, record_encoder_copies
from searchlab.video.ingest.local_workers import EncodeSource, start_local_workers
from searchlab.video.ingest.sources import EncodedBatch
from searchlab.video.signatures import encode_signature
from searchlab.workspace import check_name, get_workspace_directory

WORK_FORMAT_VERSION = 1  # Part of every work key. Increment it when the same frames would give different rows.
SIGNATURE_SUFFIX = ".signature"


class ProgressReporter:
    """Receives the progress of an ingest, from several threads. This base class discards it."""

    def report_message(self, message: str) -> None:
        pass

    def report_start(self, total_rows: int, completed_rows: int) -> None:
        pass

    def report_rows(self, row_count: int) -> None:
        pass

    def report_video_done(self, name: str) -> None:
        pass


def build_dataset(
    name: str, plan: DatasetPlan, progress: ProgressReporter | None = None, address: str | None = None
) -> VideoDataset:
    """Publish `plan` as the dataset `name`, encoding on the Ray cluster at `address` or else on this machine."""
    progress = progress or ProgressReporter()
    if not plan.encoder:
        return _copy_features(name, plan, progress)
    work_directory = get_workspace_directory() / "ingest" / check_name(name, "dataset")
    work_files = {video: work_directory / f"{compute_work_key(video, plan.encoder)}.npy" for video in plan.videos}
    recipe = _compute_recipe(plan, work_files)
    store = Store()
    if store.is_intact(name) and _has_comparable_recipe(store.open_existing(name), plan.encoder):
        dataset = store.open_existing(name)
        if dataset.description.provenance.get("recipe") != recipe:
            raise UserError(
                f"A dataset named {name!r} exists, made from other files or options, and datasets never change. "
                f"Choose another name, or run `searchlab datasets {name} --remove` first."
            )
        progress.report_message(f"Dataset {name} already contains these videos.")
        return dataset

    check_encoder_overlap(plan, plan.description)  # before encoding, as far as it needs no signatures
    work_directory.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work_directory.parent / f".{name}.lock", timeout=0):
            work_directory.mkdir(exist_ok=True)
            for partial_file in work_directory.glob("*.partial"):  # left by a killed ingest
                partial_file.unlink()
            _encode_pending_videos(plan.encoder, work_files, progress, address)
            description = _describe_dataset(plan, plan.encoder, work_files, recipe)
            check_copies(plan, description)
            check_encoder_overlap(plan, description)
            description = record_encoder_copies(plan, description)
            videos = (video.build_video(np.load(path, mmap_mode="r")) for video, path in work_files.items())
            dataset = store.publish_dataset(name, description, videos)
            shutil.rmtree(work_directory)
    except Timeout:
        raise UserError(f"Another ingest is creating dataset {name}. Wait for it, or choose another name.") from None
    except OSError as error:
        raise Failure(f"Cannot create dataset {name}: {error}. Run the same command to resume.") from error
    return dataset


def compute_work_key(video: PlannedVideo, encoder: Encoder) -> str:
    """Hash everything that determines the video's input rows. Its labels and split are not included."""
    stats = [(path.name, path.stat()) for path in video.source.list_files()]
    file_versions = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    weights_key = encoder.digest if encoder.is_registered_model or encoder.revision else encoder.weights
    encoder_key = (encoder.info.name, encoder.size, weights_key)
    key = (WORK_FORMAT_VERSION, video.source.compute_digest(), file_versions, encoder_key)
    return hashlib.sha256(repr(key).encode() + video.source.timeline.source_indices.tobytes()).hexdigest()[:32]


def _describe_dataset(
    plan: DatasetPlan, encoder: Encoder, work_files: dict[PlannedVideo, Path], recipe: str
) -> Description:
    provenance: dict[str, object] = {
        "encoder_digest": encoder.digest,
        "encoder_revision": encoder.revision,
        "recipe": recipe,
    }
    if "from" not in plan.description.provenance:  # Stored pixels are cropped, so their dataset's signatures are kept.
        signatures = {video.name: path.with_suffix(SIGNATURE_SUFFIX).read_text() for video, path in work_files.items()}
        provenance["signatures"] = signatures
    recorded = {key: value for key, value in provenance.items() if value}
    return replace(plan.description, provenance=plan.description.provenance | recorded)


def _has_comparable_recipe(dataset: VideoDataset, encoder: Encoder) -> bool:
    """A recipe that has a model's path in place of its digest proves nothing, so the content must be compared."""
    description = dataset.description
    is_same_name = description.encoder and description.encoder.name == encoder.info.name
    return not (encoder.is_registered_model and is_same_name and not description.encoder_digest)


def _compute_recipe(plan: DatasetPlan, work_files: dict[PlannedVideo, Path]) -> str:
    """Hash the whole plan, to recognize a repeated ingest before encoding. Datasets store this hash."""
    digest = hashlib.sha256(repr(asdict(replace(plan.description, provenance={}))).encode())
    for video, path in work_files.items():
        digest.update(repr((video.name, video.split, path.name)).encode())
        if video.subject is not None:
            digest.update(video.subject.encode())
        for column in (video.source.timeline.frames, video.phases, video.tools):
            if column is not None:
                digest.update(column.tobytes())
    return digest.hexdigest()[:16]


def _copy_features(name: str, plan: DatasetPlan, progress: ProgressReporter) -> VideoDataset:
    """Publish without work files: writing them would cost as much as copying the features again."""

    def read_videos() -> Iterator[Video]:
        for video in plan.videos:
            assert isinstance(video.source, FeatureFile)
            yield video.build_video(video.source.read_all_rows())
            progress.report_rows(video.row_count)
            progress.report_video_done(video.name)

    progress.report_start(sum(video.row_count for video in plan.videos), 0)
    try:
        return Store().publish_dataset(name, plan.description, read_videos())
    except OSError as error:
        raise Failure(f"Cannot create dataset {name}: {error}.") from error


def _encode_pending_videos(
    encoder: Encoder, work_files: dict[PlannedVideo, Path], progress: ProgressReporter, address: str | None
) -> None:
    """Write the work files that do not exist yet, longest video first."""
    pending = [video for video, path in work_files.items() if not _is_encoded(path)]
    pending.sort(key=lambda video: -video.row_count)
    done_count = len(work_files) - len(pending)
    if done_count:
        progress.report_message(f"Resuming: {done_count} of {len(work_files)} videos are already encoded.")
    if not pending:
        return
    sources = [video.source for video in pending]
    if address:
        from searchlab.video.ingest.remote import open_cluster_encoder

        workers = open_cluster_encoder(encoder, sources, address, progress.report_message)
    else:
        workers = start_local_workers(encoder, sources)
    queue = iter(pending)
    stop_event = threading.Event()

    def encode_videos(encode_source: EncodeSource) -> None:
        for video in queue:
            if stop_event.is_set():
                return
            _write_work_file(video, encode_source(video.source), work_files[video], stop_event, progress.report_rows)
            progress.report_video_done(video.name)

    # `workers` exits before `pool`, which wakes any thread that is still waiting for the cluster.
    with ThreadPoolExecutor(len(pending)) as pool, workers as (worker_count, encode_source):
        total_rows = sum(video.row_count for video in work_files)
        progress.report_start(total_rows, total_rows - sum(video.row_count for video in pending))
        try:
            for future in as_completed([pool.submit(encode_videos, encode_source) for _ in range(worker_count)]):
                future.result()
        finally:
            stop_event.set()


def _is_encoded(work_file: Path) -> bool:
    return work_file.exists() and work_file.with_suffix(SIGNATURE_SUFFIX).exists()


def _write_work_file(
    video: PlannedVideo,
    batches: Iterator[EncodedBatch],
    path: Path,
    stop_event: threading.Event,
    report_rows: Callable[[int], None],
) -> None:
    """Write `batches` to the .npy file `path`, then the signature. Raise CancelledError once `stop_event` is set."""
    thumbnails = []
    with create_file_atomically(path) as temp_path, temp_path.open("wb") as file:
        for batch in batches:
            if stop_event.is_set():
                raise CancelledError
            rows = np.ascontiguousarray(batch.rows, np.float32 if batch.rows.ndim == 2 else np.uint8)
            if rows.ndim == 2 and not np.isfinite(rows).all():
                raise UserError(f"The encoder gave non-finite features for video {video.name}. Use another encoder.")
            if file.tell() == 0:
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (video.row_count, *rows.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(rows.data)
            thumbnails.append(batch.thumbnails)
            report_rows(len(rows))
    signature = encode_signature(np.concatenate(thumbnails), video.source.timeline.seconds)
    write_text_atomically(path.with_suffix(SIGNATURE_SUFFIX), signature)
