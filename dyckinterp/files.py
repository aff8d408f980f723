"""Reading users' text files, writing files so that a crash loses nothing, and taking turns with other processes."""

from __future__ import annotations

import fcntl
import os
import resource
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import webencodings

from dyckinterp.errors import BadValue

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
_MOST_DESCRIPTORS = 10_240  # macOS grants no more
_OTHER_DESCRIPTORS = 100  # for pipes, saves and a GPU's driver


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BadValue(f"expected a path, not {path!r:.60}.")
    if path == "":  # as from a shell variable that is not set; it would mean this directory
        raise BadValue("the path is empty. For the current directory, write a dot.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises RuntimeError on an unknown ~name)


def read_text(path: Path, most_bytes: int) -> str:
    """The file's text, with `\\n` line ends. It is UTF-8, unless a byte order mark says UTF-16.

    What cannot be decoded is replaced, so that an accent in a title does no harm. Ask `undecoded` of what you use.
    """
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_bytes
            content = b"" if too_large else file.read(most_bytes + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}.") from error
    if too_large or len(content) > most_bytes:
        raise BadValue(f"{path} is larger than the limit of {most_bytes // 10**6} MB.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise BadValue(f"{path} is a workbook, an archive or a Parquet file, not text. Save it as CSV.")
    text, _ = webencodings.decode(content, "utf-8")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def undecoded(text: str) -> str | None:
    """What to tell the user, if this part of a file's text shows that the file has another encoding."""
    if "\ufffd" in text or "\0" in text:
        return "It is not UTF-8 text. Save the file as UTF-8."
    return None


def write_whole(path: Path, content: bytes) -> None:
    """After a crash at any moment, `path` holds all of its old content or all of the new."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}.") from error


def listing(folder: Path, ending: str) -> list[Path]:
    """The visible files with this ending. Unlike `glob`, it is an error if the folder is there but cannot be listed."""
    try:
        return sorted(file for file in folder.iterdir() if file.name.endswith(ending) and not file.name.startswith("."))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not any(map(_is_broken_link, (folder, *folder.parents))):
            return []
        raise type(error)(f"cannot list {folder}: {error.strerror}.") from error


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def has_telling_index(table: pd.DataFrame) -> bool:
    """Whether the index holds more than row numbers."""
    return any(name is not None for name in table.index.names) or table.index.dtype.kind not in "iu"


def as_csv(table: pd.DataFrame) -> bytes:
    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    table = table.to_frame() if table.ndim == 1 else table
    safe = table.astype(object).map(as_text).rename(index=as_text, columns=as_text)
    safe = safe.rename_axis(index=as_text, columns=as_text)
    return safe.to_csv(index=has_telling_index(table)).encode(errors="replace")


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as CSV. Text that a spreadsheet would run as a formula gets a leading `'`.

    Args:
        table: Any DataFrame. Its index is written too, unless it only numbers the rows.
        path: Where to write it.
    """
    write_whole(as_path(path), as_csv(table))


@contextmanager
def lock(path: Path, wait: bool) -> Iterator[bool]:
    """Yields whether the lock was taken. The system drops it when the process ends, however it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        taken = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            taken = False
        except OSError:
            pass  # some cluster file systems have no locks; without them work is only done twice
        yield taken
    finally:
        os.close(descriptor)


def spare_descriptors() -> int:
    """How many locks this process can hold at once, after raising its limit on open files as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(1, wanted - _OTHER_DESCRIPTORS)
