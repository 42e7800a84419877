"""The schema of a space file. `make schema` exports it, with its docstrings, to spaces/schema.json."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from searchlab.errors import suggest_name

DEFAULT_TRIALS = 32
"""A stored space with `trials: null` depends on this value, so changing it needs a migration of sweep.json."""
SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
DURATION_TERM = r"(\d+(?:\.\d+)?)(days?|d|hours?|h|min(?:ute)?s?|m|sec(?:ond)?s?|s|$)"


def _parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.lower().replace(" ", "")
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        text = "{}h{}m{}s".format(*clock.groups())
    if not re.fullmatch(f"(?:{DURATION_TERM})+", text):
        raise ValueError(f"{value!r} is not a duration. Write it as 45s, 30m, 2h or 1h30m.")
    return sum(float(amount) * SECONDS_PER_UNIT[unit[:1] or "s"] for amount, unit in re.findall(DURATION_TERM, text))


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([kmgt])(i?))?b?", value.lower().replace(" ", ""))
    if not match:
        raise ValueError(f"{value!r} is not a size. Write it as 500MB, 20GB or 1.5TiB.")
    amount, prefix, binary_suffix = match.groups()
    exponent = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(amount) * (1024 if binary_suffix else 1000) ** exponent)


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}.")
    return value


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _lowercase_string(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _parse_mode(value: Any) -> Any:
    return re.sub("imi[sz]e$", "", value.lower()) if isinstance(value, str) else value


def _parse_switch(value: Any) -> Any:
    """Accept on or off in place of a section's settings."""
    if _lowercase_string(value) in (True, "yes", "on"):
        return {}
    return False if _lowercase_string(value) in (False, "no", "off") else value


def _parse_folds(value: Any) -> Any:
    value = _lowercase_string(value)
    if value is False or value in ("no", "off"):
        return False
    if value != "auto" and not (isinstance(value, int) and value >= 2):
        raise ValueError(f"expected a number of folds that is at least 2, auto or off, not {value!r}.")
    return value


def _parse_command(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('a command is a list, and no shell reads it. Write it as [python, train.py, "${args}"].')
    if not isinstance(value, list):
        return value
    return [json.dumps(word) if isinstance(word, int | float) else word for word in value]


def _check_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    if group_count != 1:
        raise ValueError(f"{pattern!r} needs one group, around the number, but has {group_count}. Write it as (\\S+).")
    return pattern


Count = Annotated[int, Field(ge=1), BeforeValidator(_reject_bool)]
Number = Annotated[int | float, BeforeValidator(_reject_bool)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_parse_duration, json_schema_input_type=str | float)]
Size = Annotated[
    int, Field(ge=0), BeforeValidator(_reject_bool), BeforeValidator(_parse_size, json_schema_input_type=str | int)
]
Mode = Annotated[Literal["max", "min"], BeforeValidator(_parse_mode)]
# Union tags start with |, so that `parse_space` can omit them from the key in an error message.
Off = Annotated[Literal[False], Tag("|off")]
SWITCH_DISCRIMINATOR = Discriminator(lambda value: "|off" if value is False else "|on")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = [key.lower().replace("-", "_") for key in data]
        for original_key, key in zip(data, keys, strict=True):
            if key not in cls.model_fields:
                raise InvalidKeyError(original_key, f"unknown key. {suggest_name(key, cls.model_fields)}")
            if keys.count(key) > 1:
                raise InvalidKeyError(original_key, "this key is given twice. Keep one.")
        return {key: value for key, value in zip(keys, data.values(), strict=True) if value is not None}


class InvalidKeyError(ValueError):
    """An error that a section's validator attributes to one of its keys."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Distribution(Section):
    """Either `choices`, or `low` and `high`."""

    choices: list[Any] | None = None
    low: Number | None = None
    high: Number | None = None
    log: bool = False
    step: Annotated[Number, Field(gt=0)] | None = None
    when: dict[str, Annotated[list[Any], BeforeValidator(_wrap_in_list, json_schema_input_type=Any)]] = {}
    """Search this only while each named parameter has that value, or one of those values."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.choices is not None:
            if self.low is not None or self.high is not None or self.log or self.step:
                raise ValueError("give either `choices`, or `low` and `high`, not both.")
            if not self.choices:
                raise ValueError("`choices` is empty. List at least one value.")
        elif self.low is None or self.high is None:
            raise ValueError("give both `low` and `high`, or `choices`, or a plain value to fix it.")
        elif self.low > self.high:
            raise ValueError(f"the range is reversed: low {self.low} is above high {self.high}. Swap them.")
        elif self.low == self.high:
            raise ValueError(f"the range is empty: low and high are both {self.low}. Widen it, or give a plain value.")
        elif self.log and self.low <= 0:
            raise ValueError(f"a log range must be above zero, but low is {self.low}. Raise it, or remove `log`.")
        elif self.log and self.step:
            raise ValueError("`log` and `step` cannot be combined. Remove one, or list `choices`.")
        elif self.step and self.step > self.high - self.low:
            raise ValueError(f"step {self.step} is wider than the range. Make it smaller.")
        return self


Param = Annotated[
    Annotated[Distribution, Tag("|searched")] | Annotated[bool | int | float | str | list[Any] | None, Tag("|fixed")],
    Discriminator(lambda value: "|searched" if isinstance(value, dict | Distribution) else "|fixed"),
]


class Resources(Section):
    cpu: Annotated[float, Field(gt=0)] = 1
    gpu: Annotated[
        Annotated[Literal["auto"], Tag("|auto")] | Annotated[float, Field(ge=0), Tag("|count")],
        Discriminator(lambda value: "|auto" if value == "auto" else "|count"),
        BeforeValidator(_lowercase_string),
    ] = "auto"
    """GPUs for each trial; 0.5 puts two trials on one. `auto` puts as many on one as fit in its memory."""

    @model_validator(mode="after")
    def _validate_gpu(self) -> Self:
        if self.gpu != "auto" and self.gpu > 1 and self.gpu % 1:
            raise InvalidKeyError("gpu", f"{self.gpu} must be a fraction of one GPU or a whole number of GPUs.")
        return self


class AshaSettings(Section):
    grace: Count | None = None
    """The first epoch at which a trial may be stopped."""
    reduction: Annotated[Count, Field(ge=2)] | None = None


class Space(Section):
    """A searchlab space file."""

    trainable: str | None = None
    """A built-in, or a function or class: file.py:name relative to this file, or module:name."""
    command: Annotated[list[str], Field(min_length=1), BeforeValidator(_parse_command)] | None = None
    """In place of `trainable`: a program and its arguments, with macros such as ${args}."""
    metric_patterns: dict[str, Annotated[str, AfterValidator(_check_pattern)]] = {}
    """By metric: a regular expression whose group captures the number in a line of the command's output."""
    model: str | None = None
    """For a function or command: file.py:Class, which loads the files that a trial wrote, and predicts."""
    data: str | None = None
    """A dataset in the store."""
    inputs: Annotated[list[str], BeforeValidator(_wrap_in_list, json_schema_input_type=str | list[str])] = []
    """Files and directories that count as the sweep's data, relative to this file."""
    metric: Annotated[
        list[str], Field(min_length=1), BeforeValidator(_wrap_in_list, json_schema_input_type=str | list[str])
    ]
    """A name that the trainable reports. With several, the first selects each trial's best epoch."""
    mode: Annotated[list[Mode], BeforeValidator(_wrap_in_list, json_schema_input_type=Mode | list[Mode])]
    epochs: Count | None = None
    """The maximum in a trial. A class needs it; a function or command otherwise runs to its end."""
    trials: Count | None = None
    time: Duration | None = None
    """Wall time for the whole sweep, such as 2h."""
    target: Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_reject_bool)] | None = None
    """End the sweep once the first metric reaches this value."""
    repeatable: bool = False
    """Make every decision independent of timing, so that the same seed gives the same trials."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    seeds: Count = 1
    """Trials for each configuration, on consecutive seeds."""
    folds: Annotated[Literal[False, "auto"] | Annotated[int, Field(ge=2)], BeforeValidator(_parse_folds)] = False
    """Cross-validate each trial over this many folds of the train and val splits."""
    resources: Resources = Resources()
    trial_timeout: Duration | None = None
    storage: str | None = None
    """A shared path or an s3:// URI that every node can write to."""
    paused_storage: Size | None = None
    """The limit on the total size of paused trials' checkpoints, such as 20GB."""
    sampler: Annotated[
        Literal["auto", "tpe", "random", "qmc", "gp", "cmaes", "grid"], BeforeValidator(_lowercase_string)
    ] = "auto"
    asha: Annotated[Off | Annotated[AshaSettings, Tag("|on")], SWITCH_DISCRIMINATOR, BeforeValidator(_parse_switch)] = (
        AshaSettings()
    )
    finalists: Count = 3
    """How many of the best trials keep their checkpoints."""
    assess: Annotated[
        Off | Annotated[dict[str, Any], Tag("|on")], SWITCH_DISCRIMINATOR, BeforeValidator(_parse_switch)
    ] = {}
    """Settings for the trainable's evaluation of the finalists."""
    params: dict[str, Param] = {}
    start: list[dict[str, Any]] = []
    """Configurations to try right after the trainable's defaults."""
    constraints: Annotated[list[str], BeforeValidator(_wrap_in_list, json_schema_input_type=str | list[str])] = []
    """Expressions that every configuration must satisfy, such as `width % heads == 0`."""

    @model_validator(mode="after")
    def _validate_code(self) -> Self:
        if not self.trainable and not self.command:
            raise InvalidKeyError("trainable", "this key is missing. Add it: sahc, or file.py:name. Or add `command`.")
        if self.trainable and self.command:
            raise InvalidKeyError("command", "give either `trainable` or `command`, not both.")
        if self.metric_patterns and not self.command:
            raise InvalidKeyError("metric_patterns", "only a `command` has its output read. Use searchlab.log_metrics.")
        return self

    @model_validator(mode="after")
    def _validate_objectives(self) -> Self:
        if len(self.mode) != len(self.metric):
            raise InvalidKeyError("mode", f"give one mode for each of the {len(self.metric)} metrics.")
        if len(self.metric) > 1 and self.sampler == "cmaes":
            raise InvalidKeyError("sampler", "cmaes takes one objective. Choose auto, tpe or gp.")
        return self

    @model_validator(mode="after")
    def _validate_repeatable(self) -> Self:
        if self.repeatable and self.time:
            raise InvalidKeyError("repeatable", "the result of a sweep with `time` depends on timing. Use `trials`.")
        return self

    @property
    def searched(self) -> dict[str, Distribution]:
        return {name: param for name, param in self.params.items() if isinstance(param, Distribution)}

    def select_searched(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return `params` without those that the space fixes."""
        searched = self.searched
        return {name: value for name, value in params.items() if name in searched}

    @property
    def fixed(self) -> dict[str, Any]:
        return {name: param for name, param in self.params.items() if not isinstance(param, Distribution)}

    @property
    def signs(self) -> list[int]:
        """Multiplying each metric by its sign makes higher better."""
        return [1 if mode == "max" else -1 for mode in self.mode]

    @property
    def trial_budget(self) -> int | None:
        """The maximum number of trials, or None if `time` or the end of the grid ends the sweep."""
        return self.trials or (None if self.time or self.sampler == "grid" else DEFAULT_TRIALS)
