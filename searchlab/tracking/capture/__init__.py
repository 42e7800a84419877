"""The MLflow calls of a user's code: recorded on the trial's node, stored with the sweep, and replayed by the mirror.

The two functions are entry points, which every `import mlflow` loads, so they import their stores on first use.
"""

from typing import Any


def create_tracking_store(**_: Any) -> Any:
    from searchlab.tracking.capture.tracking_store import CaptureStore

    return CaptureStore()


def create_registry_store(**_: Any) -> Any:
    from searchlab.tracking.capture.registry_store import CaptureRegistryStore

    return CaptureRegistryStore()
