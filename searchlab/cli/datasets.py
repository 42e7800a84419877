"""`searchlab datasets`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from searchlab.cli.output import JsonFlag, build_table, get_console, print_json, print_message
from searchlab.cli.tables import show_table, summarize_table
from searchlab.errors import Failure, UserError

if TYPE_CHECKING:
    from rich.table import Table

    from searchlab.store import Store
    from searchlab.video.dataset import VideoDataset

Summary = dict[str, Any]
"""A dataset as `--json` prints it."""


def show_datasets(
    name: Annotated[str | None, typer.Argument(help="A dataset to describe.", show_default="list them all")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the dataset.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Delete it even though sweeps use it.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the store's datasets, describe one, or remove one."""
    from searchlab.store import Store

    store = Store()
    if force and not remove:
        raise UserError("--force requires --remove.")
    if remove:
        if name is None:
            raise UserError("Name the dataset to remove: searchlab datasets NAME --remove")
        _remove_dataset(store, name, force, as_json)
    elif name is not None:
        dataset = store.open(name)
        dataset.verify_files()
        show = show_table if dataset.manifest.task == "table" else show_dataset
        show(dataset, as_json)
    else:
        _list_datasets(store, as_json)


def show_dataset(dataset: "VideoDataset", as_json: bool, *, each_video: bool = True) -> None:
    summary = _summarize_dataset(dataset)
    description = dataset.description
    provenance = {key: value for key, value in description.provenance.items() if key != "signatures"}
    if as_json:
        videos = [
            {"name": entry.name, "split": entry.split, "frames": entry.rows, "phase_counts": entry.phase_counts}
            for entry in dataset.entries
        ]
        print_json(summary | {"videos": videos, "provenance": provenance})
        return
    provenance.pop("recipe", None)
    dropped = provenance.pop("dropped_frames", {})
    properties = {
        "dataset": _format_title(summary),
        "inputs": _format_inputs(summary),
        "encoder": description.encoder and description.encoder.name,
        "encoder saw": description.encoder and ", ".join(description.encoder.trained_on),
        "encoder val": description.encoder and ", ".join(description.encoder.picked_on),
        "rows a second": description.fps and f"{description.fps:g}",
        "source fps": description.source_fps and f"{description.source_fps:g}",
        "tool names": ", ".join(description.tool_names),
        "size": decimal(summary["bytes"]),
        "fingerprint": dataset.fingerprint,
        "created": dataset.created,
        **provenance,
        "dropped": dropped and f"{sum(dropped.values())} unlabelled frames, at the end of {len(dropped)} videos",
    }
    console = get_console()
    for label, value in properties.items():
        if value:
            console.print(f"{label:<14} {value}")
    console.print()
    console.print(_build_split_table(summary))
    if each_video:
        rows = [[entry.name, entry.split, f"{entry.rows:,}", dropped.get(entry.name, "")] for entry in dataset.entries]
        console.print()
        console.print(build_table(["video", "split", "frames", "dropped"], rows))


def _build_split_table(summary: Summary) -> "Table":
    splits = summary["splits"].values()
    rows = [[key, *(f"{split[key]:,}" for split in splits)] for key in ("videos", "frames")]
    for phase in summary["classes"]:
        rows.append([phase, *(_format_share(split["phase_counts"][phase], split["frames"]) for split in splits)])
    if summary["tool_names"]:
        rows.append(["any tool", *(_format_share(split["tool_frames"], split["frames"]) for split in splits)])
    return build_table(["", *summary["splits"]], rows)


def _summarize_dataset(dataset: "VideoDataset") -> Summary:
    from searchlab.store import SPLITS

    description = asdict(dataset.description)
    del description["provenance"]
    splits = {}
    for split in SPLITS:
        entries = [entry for entry in dataset.entries if entry.split == split]
        splits[split] = {
            "videos": len(entries),
            "frames": sum(entry.rows for entry in entries),
            "phase_counts": {
                phase: sum(entry.phase_counts[index] for entry in entries if entry.phase_counts)
                for index, phase in enumerate(dataset.description.classes)
            },
            "tool_frames": sum(entry.tool_rows for entry in entries),
        }
    return {
        "name": dataset.name,
        "kind": dataset.kind,
        "input_shape": dataset.input_shape,
        "frames": sum(entry.rows for entry in dataset.entries),
        "bytes": sum(path.stat().st_size for path in dataset.path.iterdir()),
        "fingerprint": dataset.fingerprint,
        "created": dataset.created,
        **description,
        "splits": splits,
    }


def _list_datasets(store: "Store", as_json: bool) -> None:
    from searchlab.store import CorruptDatasetError

    summaries = []
    for name in store.list_names():
        try:
            dataset = store.open_existing(name)
            summarize = summarize_table if dataset.manifest.task == "table" else _summarize_dataset
            summaries.append(summarize(dataset))
        except CorruptDatasetError as error:
            print_message(str(error))
    if as_json:
        print_json({"datasets": summaries})
    elif not store.list_names():
        get_console().print("The store is empty. `searchlab ingest` creates a dataset.")
    else:
        header = ["dataset", "inputs", "train/val/test", "rows", "classes", "size"]
        get_console().print(build_table(header, map(_format_summary, summaries)))


def _format_summary(summary: Summary) -> list[object]:
    """The splits are counted in videos, or in a table's rows."""
    is_table = summary["kind"] == "table"
    return [
        _format_title(summary),
        f"{len(summary['features'])} columns" if is_table else _format_inputs(summary),
        "/".join(str(split["rows" if is_table else "videos"]) for split in summary["splits"].values()),
        f"{summary['rows' if is_table else 'frames']:,}",
        len(summary["classes"]),
        decimal(summary["bytes"]),
    ]


def _remove_dataset(store: "Store", name: str, force: bool, as_json: bool) -> None:
    from searchlab.execution.dataset_removal import remove_dataset

    removal = remove_dataset(store, name, force=force)
    if as_json:
        print_json({"removed": name} | asdict(removal))
    else:
        console = get_console()
        console.print(f"Removed dataset {name}.")
        for uri in removal.deleted_copies:
            console.print(f"Deleted its copy in {uri}.")
    if removal.deleted_copies or removal.unreachable_copies:
        print_message(
            "A node that cached it deletes that copy when it next joins a sweep with the same storage. "
            "To do so now, delete ~/.cache/searchlab/datasets on each node."
        )
    if removal.unreachable_copies:
        copies = "".join(f"\n  {uri}: {reason}" for uri, reason in removal.unreachable_copies.items())
        raise Failure(f"These copies of dataset {name} may remain:{copies}\nRun this again once they can be reached.")


def _format_share(count: int, total: int) -> str:
    return f"{count / total:.1%}" if total else "-"


def _format_title(summary: Summary) -> str:
    return summary["name"] + (" (synthetic)" if summary["synthetic"] else "")


def _format_inputs(summary: Summary) -> str:
    return f"{'x'.join(map(str, summary['input_shape'][:2]))} {summary['kind']}"
