"""The capabilities of a trainable, detected once."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.trainable import protocol
from searchlab.trainable.arguments import find_options
from searchlab.trainable.config import ConfigFields
from searchlab.trainable.function import create_config_class
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls
from searchlab.trainable.protocol import Context, Trainable


@dataclass(frozen=True)
class TrainableSpec:
    cls: Any
    config_fields: ConfigFields
    can_check_data: bool
    can_save: bool
    can_export: bool
    can_assess: bool
    can_measure_gpu: bool
    is_program: bool = False
    """Whether it is a function or a command. `cls` then only describes it, and `execution/programs/` runs it."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], name: str, model_class: Any = None) -> "TrainableSpec":
        return cls._from_program(name, create_config_class(function), model_class, function=staticmethod(function))

    @classmethod
    def from_command(cls, name: str, scripts: Iterable[str], model_class: Any = None) -> "TrainableSpec":
        """`scripts` is the Python code that the command runs. The defaults of its options are the Config's."""
        options = find_options(scripts)
        spec = cls._from_program(name, dict, model_class, options=options)
        for key, option in options.items():
            if option.default is not None:
                spec.config_fields.defaults |= dict.fromkeys([key, key.replace("_", "-")], option.default)
        return spec

    @classmethod
    def _from_program(cls, name: str, config_class: type, model_class: Any, **members: Any) -> "TrainableSpec":
        return cls(
            type(name, (), {"Config": config_class, "Model": model_class, **members}),
            ConfigFields(config_class),
            can_check_data=False,
            can_save=False,
            can_export=model_class is not None,
            can_assess=False,
            can_measure_gpu=False,
            is_program=True,
        )

    @classmethod
    def from_class(cls, trainable_class: type[Trainable]) -> "TrainableSpec":
        """Raise ValueError if a required member is missing."""
        _check_members(trainable_class)
        try:
            config_fields = ConfigFields(trainable_class.Config)
        except NameError as error:
            raise ValueError(
                f"an annotation in {trainable_class.__name__}.Config cannot be resolved: {error}."
            ) from None
        return cls(
            trainable_class,
            config_fields,
            can_check_data=isinstance(trainable_class, protocol.SupportsDataCheck),
            can_save=isinstance(trainable_class, protocol.SupportsCheckpoint),
            can_export=isinstance(trainable_class, protocol.SupportsExport),
            can_assess=isinstance(trainable_class, protocol.SupportsAssessment),
            can_measure_gpu=isinstance(trainable_class, protocol.SupportsGpuShare),
        )

    @property
    def name(self) -> str:
        return self.cls.__name__

    @property
    def can_score_model(self) -> bool:
        return self.can_export and hasattr(self.cls.Model, "score")

    def check_loadable(self) -> None:
        """Raise UserError if no object can be restored from a checkpoint."""
        if self.is_program and not self.can_export:
            raise UserError(
                f"searchlab cannot load the files that {self.name} wrote, because the space has no `model`. They are "
                "in `sweep.fetch_checkpoint(sweep.get_winner())` and in the trial's MLflow run. To load or promote "
                "them, write a Model class in a new file, add `model: file.py:Class` to the space, and run "
                "`searchlab sweep` again. Its finished trials are not repeated."
            )

    def create_trainable(self, params: Mapping[str, Any], context: Context) -> Any:
        with discard_mlflow_calls():
            return self.cls(self.config_fields.build_config(params), context)

    def restore_trainable(self, params: Mapping[str, Any], context: Context, checkpoint: Path) -> Any:
        """Return the trainable with `checkpoint` loaded and its torch modules in eval mode."""
        self.check_loadable()
        with discard_mlflow_calls():
            trainable = self.create_trainable(params, context)
            trainable.load(checkpoint)
        torch = sys.modules.get("torch")
        if torch:
            for member in (trainable, *getattr(trainable, "__dict__", {}).values()):
                if isinstance(member, torch.nn.Module):
                    member.eval()
        return trainable

    def build_assessment_settings(self, values: Mapping[str, Any]) -> Any:
        """Return the trainable's `Assessment` filled from `values`, or None if it has no such dataclass."""
        if hasattr(self.cls, "Assessment"):
            return ConfigFields(self.cls.Assessment).build_config(values)
        if values:
            raise ValueError(f"{self.name} has no `Assessment` dataclass, so it takes no settings. Remove them.")
        return None

    def check_assessment_settings(self, values: Mapping[str, Any], data: Any) -> None:
        """Raise ValueError or UserError if `values`, the space's `assess` key, are invalid for `data`."""
        if self.can_assess:
            settings = self.build_assessment_settings(values)
            if hasattr(settings, "check"):
                settings.check(data)
        elif values:
            raise ValueError(f"{self.name} has no `assess` method. Remove this key.")


def _check_members(trainable_class: Any) -> None:
    name = trainable_class.__name__
    members = dir(trainable_class)
    if not callable(getattr(trainable_class, "step", None)):
        raise ValueError(f"{name} has no `step` method. Add one that trains an epoch and returns its metrics.")
    if not dataclasses.is_dataclass(getattr(trainable_class, "Config", None)):
        raise ValueError(f"{name} has no `Config` dataclass. Add one, with a field for each parameter.")
    for member, required in [("save", "load"), ("load", "save"), ("export", "Model")]:
        if member in members and required not in members:
            raise ValueError(f"{name} has `{member}` but no `{required}`. Add it.")
    if "assess" in members and "export" not in members and "save" not in members:
        raise ValueError(f"{name} has `assess`, but neither `export` nor `save` to keep its best epoch. Add one.")
