"""What `check` can tell from a video Model's class, before any training."""

from typing import Any

from searchlab.trainable.model_contract import check_method, list_model_members


def check_model_class(model_class: Any) -> list[str]:
    check_method(model_class, "score", "videos")
    members = list_model_members(model_class)
    if members is None:
        return []
    warnings = []
    missing_names = [f"`{name}`" for name in ("task", "classes", "input_shape") if name not in members]
    if missing_names:
        warnings.append(f"The Model has no {', '.join(missing_names)}, so `searchlab predict` will refuse it.")
    if "score" not in members and not {"task", "classes"} <= members:
        warnings.append(
            "The Model has neither `score` nor `task` and `classes`, so `searchlab evaluate` will refuse it."
        )
    return warnings
