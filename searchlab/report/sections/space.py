"""The space that the sweep ran."""

import json

from searchlab.report.blocks import Blocks, Preformatted
from searchlab.study.sweep import Sweep


def build_space_section(sweep: Sweep) -> Blocks:
    """Omit local paths and the storage URI, which may contain credentials, because the page is meant to be shared."""
    dataset = f" Dataset {sweep.data.name} had fingerprint {sweep.data.fingerprint}." if sweep.data else ""
    yield f"Run by searchlab {sweep.version}.{dataset}"
    space = sweep.space.model_dump(mode="json", exclude_defaults=True, exclude={"storage"})
    space["trainable"] = f"{sweep.source.module}:{sweep.source.attribute}"
    params = space.pop("params", {})
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in space.items()]
    if params:
        lines.append("params:")
        lines += [f"  {name}: {json.dumps(param, ensure_ascii=False)}" for name, param in params.items()]
    yield Preformatted("\n".join(lines))
