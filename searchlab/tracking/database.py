"""The workspace's own MLflow database: creating it, migrating it, and updating its paths after a move."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.request import url2pathname

from filelock import FileLock

from searchlab.errors import Failure
from searchlab.filesystem import create_file_atomically, list_files

DATABASE_FILE = "mlflow.db"
ARTIFACT_DIRECTORY = "artifacts"
BUSY_TIMEOUT_SECONDS = 60.0
LOCK_POLL_INTERVAL_SECONDS = 0.25
CONTENT_COLUMNS = [
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
"""Each holds the URI of one run's or model's files."""
ARTIFACT_ROOT_PATTERN = re.compile(rf"(file://(/.*{ARTIFACT_DIRECTORY}))(/\d+)?")


def prepare_database(workspace: Path) -> None:
    """Make the database usable by the installed MLflow at this path. After a crash, it is as before or complete."""
    from mlflow.store.db.utils import _get_latest_schema_revision

    path = workspace / DATABASE_FILE
    workspace.mkdir(parents=True, exist_ok=True)
    try:
        with (
            FileLock(workspace / ".mlflow.lock", poll_interval=LOCK_POLL_INTERVAL_SECONDS),
            closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database,
        ):
            if _read_revision(database) != _get_latest_schema_revision():
                _upgrade_schema(database, path)
            for uri, directory in _find_former_roots(database, workspace / ARTIFACT_DIRECTORY).items():
                _relocate_artifacts(database, uri, directory, workspace / ARTIFACT_DIRECTORY)
    except sqlite3.Error as error:
        raise Failure(f"Cannot open MLflow's database {path}: {error}.") from None


def _read_revision(database: sqlite3.Connection) -> str | None:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return None
    return database.execute("SELECT max(version_num) FROM alembic_version").fetchall()[0][0]


def _upgrade_schema(database: sqlite3.Connection, path: Path) -> None:
    """Upgrade a copy, because MLflow's migrations are not atomic, and write it back in one transaction.

    A rename would lose the later writes of any process that has the database open.
    """
    database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")  # until the connection closes
    revision = _read_revision(database)
    temp_directory = path.with_name(".mlflow.partial")
    shutil.rmtree(temp_directory, ignore_errors=True)  # left by a crash
    temp_directory.mkdir()
    copy_path = temp_directory / path.name
    try:
        with closing(sqlite3.connect(copy_path)) as copy:
            database.backup(copy)
        _run_migrations(copy_path, path, revision)
        if revision:
            backup_path = path.with_name(f"{path.name}.{revision}.backup")
            with create_file_atomically(backup_path) as temp_path, closing(sqlite3.connect(temp_path)) as backup:
                database.backup(backup)
        with closing(sqlite3.connect(copy_path)) as copy:
            copy.backup(database)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def _run_migrations(copy_path: Path, path: Path, revision: str | None) -> None:
    import mlflow
    from mlflow.store.db.utils import _upgrade_db, create_sqlalchemy_engine
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    uri = f"sqlite:///{copy_path}"
    try:
        if revision:
            engine = create_sqlalchemy_engine(uri)
            _upgrade_db(engine)
            engine.dispose()
        SqlAlchemyStore(uri, path.with_name(ARTIFACT_DIRECTORY).as_uri()).engine.dispose()  # creates missing tables
    except Exception as error:  # a migration is arbitrary code
        if not revision:
            raise
        raise Failure(
            f"MLflow {mlflow.__version__} cannot migrate {path} from schema {revision}: {error}\n"
            "The file is unchanged. If a newer MLflow wrote it, install that version."
        ) from None


def _find_former_roots(database: sqlite3.Connection, root: Path) -> dict[str, Path]:
    """Return the artifact directories of the workspace's earlier locations, by URI.

    The default experiment has one. In format 1, a sweep that started after a move has another. That is told from a
    directory that the user chose by being gone, or beside a database.
    """
    rows = database.execute(
        "SELECT experiment_id, artifact_location FROM experiments WHERE experiment_id = 0 OR experiment_id IN "
        "(SELECT experiment_id FROM experiment_tags WHERE key = 'mlflow.sharedViewState.trials')"
    ).fetchall()
    roots = {}
    for experiment_id, location in rows:
        match = ARTIFACT_ROOT_PATTERN.fullmatch(location)
        if not match:
            continue
        directory = Path(url2pathname(match[2]))
        is_workspace = experiment_id == 0 or not directory.exists() or directory.with_name(DATABASE_FILE).exists()
        if is_workspace and directory.resolve() != root.resolve():
            roots[match[1]] = directory
    return roots


def _relocate_artifacts(database: sqlite3.Connection, old_uri: str, old_root: Path, root: Path) -> None:
    values = {"old": old_uri, "new": root.as_uri()}
    with database:
        for table, column in [*CONTENT_COLUMNS, ("experiments", "artifact_location")]:
            condition = f"instr({column} || '/', :old || '/') = 1"
            suffix = f"substr({column}, length(:old) + 1)"
            if (table, column) in CONTENT_COLUMNS:
                for (name,) in database.execute(f"SELECT {suffix} FROM {table} WHERE {condition}", values).fetchall():
                    relative_path = url2pathname(name).lstrip("/")
                    _copy_missing_files(old_root / relative_path, root / relative_path)
            database.execute(f"UPDATE {table} SET {column} = :new || {suffix} WHERE {condition}", values)


def _copy_missing_files(source: Path, target: Path) -> None:
    """A workspace of format 1 continued to write to its old path after a move."""
    for file in list_files(source):
        path = target / file.relative_to(source)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with create_file_atomically(path) as temp_path:
                shutil.copyfile(file, temp_path)
