"""A trainable's code: resolving a reference to it, loading it and detecting changes in it."""

import contextlib
import hashlib
import importlib
import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic.dataclasses import dataclass

from searchlab.errors import UserError, suggest_name
from searchlab.provenance.built_ins import BUILT_INS, find_built_in
from searchlab.provenance.code_digest import DIGEST_FORMAT, compute_code_digest, matches_format_1_digest
from searchlab.provenance.discovery import list_module_files, read_imported_files, read_installed_files, read_user_files
from searchlab.provenance.scripts import check_program, check_scripts_exist, find_scripts, read_scripts
from searchlab.provenance.snapshot import SnapshotImporter, report_import_errors
from searchlab.provenance.syntax import extract_input_strings
from searchlab.trainable.command import Command
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls
from searchlab.trainable.spec import TrainableSpec


@dataclass(frozen=True)
class Source:
    """The identity of a trainable's code, as sweep.json and a model's searchlab.json store it.

    A built-in is identified by `version`, and other code by `digests`. A user's own files are also stored, and are
    run from that snapshot. Format 1 had neither `version` nor `digest_format`, so their defaults must stay 1.
    """

    module: str
    attribute: str
    digests: dict[str, str]
    """By file. A built-in has none, or format-1 digests that only `code_digest` reads."""
    root: str | None = None
    """The directory of the user's files; None for installed code."""
    files: dict[str, str] | None = None
    version: int = 1
    digest_format: int = 1
    command: Command | None = None
    """With it, `module` is "command", and `attribute` is the name of the script or program."""
    model: str | None = None
    """For a function or command: the `module:Class` that loads its files."""

    @classmethod
    def from_command(cls, command: Command, directories: Sequence[Path]) -> "Source":
        """The command runs in the first of `directories` that holds its script."""
        words = command.words
        scripts_by_directory = {directory: find_scripts(words, directory) for directory in directories}
        directory = next(
            (
                directory
                for directory, scripts in scripts_by_directory.items()
                if any(path.is_relative_to(directory) for path in scripts.values())
            ),
            next((directory for directory, scripts in scripts_by_directory.items() if scripts), directories[0]),
        )
        check_program(words[0], directory)
        check_scripts_exist(words, directory)
        scripts = scripts_by_directory[directory]
        first_path = next(iter(scripts.values()), directory / Path(words[0]).name)
        is_inside = first_path.is_relative_to(directory)
        root = directory if is_inside else first_path.parent
        names = {word: path.relative_to(root).as_posix() for word, path in scripts.items() if path.is_relative_to(root)}
        if is_inside:
            command = replace(command, words=[f"./{names[w]}" if w in names and w != names[w] else w for w in words])
        else:
            command = replace(command, script_words=names)
        with report_import_errors(first_path.name):
            files = read_scripts(root, list(scripts.values()))
        digests = _compute_digests(files)
        return cls("command", first_path.name, digests, str(root), files, digest_format=DIGEST_FORMAT, command=command)

    @classmethod
    def from_reference(cls, reference: str, directory: Path, code: Mapping[str, str] | None = None) -> "Source":
        """Resolve a built-in's name, `file.py:name` relative to `directory`, or `module:name`.

        `code` holds the source of modules that are in no file.
        """
        if built_in := BUILT_INS.get(reference.lower()):
            reference = built_in.reference
        location, _, attribute = reference.rpartition(":")
        if not location:
            raise UserError(
                f"{reference!r} is not a built-in trainable. {suggest_name(reference, BUILT_INS)} "
                "For your own, write file.py:name or module:name, with the name of a function or class."
            )
        if code and location in code:
            with report_import_errors(location):
                files = read_imported_files(directory, [f"{location}.py"], {f"{location}.py": code[location]})
            return cls(location, attribute, _compute_digests(files), str(directory), files, digest_format=DIGEST_FORMAT)
        if location.endswith(".py"):
            path = (directory / Path(location).expanduser()).resolve()
            if not path.is_file():
                raise UserError(f"{path} does not exist. The path is relative to the space file.")
            if not list_module_files(path.parent, path.stem):
                raise UserError(f"{path.name} cannot be imported under that name. Rename the file.")
            return cls._from_user_files(path.parent, path.stem, attribute)
        for root in (directory.resolve(), Path.cwd()):
            if list_module_files(root, location):
                return cls._from_user_files(root, location, attribute)
        return cls.from_installed(location, attribute)

    @classmethod
    def from_installed(cls, module: str, attribute: str) -> "Source":
        if built_in := find_built_in(f"{module}:{attribute}"):
            return cls(module, attribute, {}, version=built_in.version, digest_format=DIGEST_FORMAT)
        with report_import_errors(module), discard_mlflow_calls():
            digests = _compute_digests(read_installed_files(module))
        return cls(module, attribute, digests, digest_format=DIGEST_FORMAT)

    @classmethod
    def _from_user_files(cls, root: Path, module: str, attribute: str) -> "Source":
        with report_import_errors(module):
            files = read_user_files(root, module)
        return cls(module, attribute, _compute_digests(files), str(root), files, digest_format=DIGEST_FORMAT)

    def add_model(self, model: "Source") -> "Source":
        if not model.files:
            return replace(self, model=model.reference)
        if not self.files:
            raise UserError(
                "the trainable is in none of your files, so the model must be an installed module:Class too."
            )
        if model.root != self.root:
            raise UserError(f"its file must be in {self.root}, or be named as package.module:Class from there.")
        files = self.files | model.files
        return replace(self, files=files, digests=_compute_digests(files), model=model.reference)

    @property
    def python_files(self) -> dict[str, str]:
        return {name: text for name, text in (self.files or {}).items() if name.endswith(".py")}

    def list_input_strings(self) -> set[str]:
        """Return the strings in the code and the command that may name an input file."""
        words = self.command.words if self.command else []
        strings = {word.rpartition("=")[2] for word in words} - {f"./{name}" for name in self.files or ()}
        return strings.union(*map(extract_input_strings, self.python_files.values())).difference(self.files or ())

    @property
    def reference(self) -> str:
        return f"{self.module}:{self.attribute}"

    @property
    def is_built_in(self) -> bool:
        return find_built_in(self.reference) is not None

    @property
    def code_digest(self) -> str:
        """The suffix of a model's code version. It hashes the stored values, so it is the same in every release."""
        identity: Mapping[str, object] = self.digests or {self.reference: self.version}
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]

    def encode_files(self) -> dict[str, bytes]:
        return {name: text.encode() for name, text in (self.files or {}).items()}

    def load_class(self) -> Any:
        """Return the trainable class, or function."""
        module = self._import_module(self.module)
        trainable = getattr(module, self.attribute, None)
        if not callable(trainable):
            names = [name for name, value in vars(module).items() if _may_be_trainable(value, self.module)]
            hint = suggest_name(self.attribute, names) if names else "`searchlab init` writes one to start from."
            raise UserError(f"{self.module} has no trainable class or function {self.attribute!r}. {hint}")
        return trainable

    def load_model_class(self) -> Any:
        if not self.model:
            return None
        module_name, _, attribute = self.model.partition(":")
        members = vars(self._import_module(module_name))
        if attribute not in members:
            names = [name for name, value in members.items() if hasattr(value, "predict")]
            raise UserError(f"{module_name} has no class {attribute!r}. {suggest_name(attribute, names)}")
        return members[attribute]

    def load_spec(self) -> TrainableSpec:
        if self.command:
            return TrainableSpec.from_command(self.attribute, self.python_files.values(), self.load_model_class())
        trainable = self.load_class()
        if isinstance(trainable, type):
            return TrainableSpec.from_class(trainable)
        return TrainableSpec.from_function(trainable, self.attribute, self.load_model_class())

    def _import_module(self, name: str) -> Any:
        if self.root and self.files:
            SnapshotImporter(self.root, self.encode_files()).install()
        with report_import_errors(name), contextlib.redirect_stdout(sys.stderr), discard_mlflow_calls():
            return importlib.import_module(name)

    def describe_change(self, other: "Source") -> str | None:
        """Return a clause that says how `other`, the newer source, differs from this one, or None if it does not."""
        if self.reference != other.reference:
            return f"trainable was {self.reference}, and is now {other.reference}"
        changed_files = self._list_changed_files(other)
        if not changed_files:
            return None
        if self.is_built_in:
            return f"the version of {self.attribute} was {self.version}, and is now {other.version}"
        return f"the trainable's code changed, in {', '.join(changed_files)}"

    def describe_installed_change(self) -> str | None:
        """Compare with the code that is installed now. A user's files run from the snapshot, so they give None."""
        if self.files or self.command:
            return None
        return self.describe_change(Source.from_installed(self.module, self.attribute))

    def has_same_code(self, other: "Source") -> bool:
        """Two classes of the same files have the same code."""
        return not self._list_changed_files(other)

    def _list_changed_files(self, other: "Source") -> list[str]:
        """A built-in counts as one file, named after its module."""
        differences = self._get_comparable_digests().items() ^ other._get_comparable_digests().items()
        names = {name for name, _ in differences}
        if other.model and not self.model:  # A `model` may be added later, in files that training does not import.
            names &= self.digests.keys()
        return sorted(names)

    def _get_comparable_digests(self) -> dict[str, str]:
        if self.is_built_in:
            return {self.module: f"version {self.version}"}
        if self.digest_format == DIGEST_FORMAT:
            return self.digests
        if self.files:
            return _compute_digests(self.files)
        # Installed code has no snapshot. Each installed file that still matches its format-1 digest serves as one.
        digests = dict(self.digests)
        with contextlib.suppress(UserError), report_import_errors(self.module):
            for name, code in read_installed_files(self.module).items():
                if name in digests and matches_format_1_digest(code, digests[name]):
                    digests[name] = compute_code_digest(code)
        return digests


def _may_be_trainable(value: Any, module: str) -> bool:
    return (
        hasattr(value, "step") if isinstance(value, type) else inspect.isfunction(value) and value.__module__ == module
    )


def _compute_digests(files: Mapping[str, str | bytes]) -> dict[str, str]:
    """A script in another language is hashed as one string constant, so that any change counts."""
    return {
        name: compute_code_digest(code if name.endswith(".py") else f"text = {code!a}") for name, code in files.items()
    }
