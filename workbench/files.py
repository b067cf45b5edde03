"""Reading text from files, and replacing files whole."""

import gzip
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.limits import check_limit

PathLike = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24
# Text pasted from a web page: no-break, figure and narrow spaces, zero-width spaces and word joiners.
_WEB_SPACES = {"\u00a0": " ", "\u2007": " ", "\u202f": " ", "\u200b": "", "\u2060": "", "\ufeff": ""}


def read_text(path: PathLike) -> str:
    """A UTF-8 file, gzipped or not, as `clean_text`."""
    return as_text(read_bytes(path), path)


def as_text(content: bytes, path: PathLike) -> str:
    """What `read_bytes` gave for a UTF-8 file, as `clean_text`."""
    try:
        return clean_text(content.decode("utf-8"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_bytes(path: PathLike) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    file_path = as_path(path)
    try:
        check_limit("file_bytes", file_path.stat().st_size, str(path))
        with file_path.open("rb") as file:
            content = b"".join(_chunks(file, str(path)))
        if content.startswith(_GZIP_MAGIC):
            for _ in _chunks(gzip.GzipFile(fileobj=io.BytesIO(content)), f"{path}, unpacked,"):
                pass  # Measure it first, so that a file that unpacks past the limit takes no memory.
            content = gzip.decompress(content)
        return content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise WorkbenchError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path!s:.300}: {error.strerror}. Check the path.") from None


def clean_text(text: str) -> str:
    """Text with `\\n` line ends and plain spaces, and without byte-order marks."""
    for old, new in {"\r\n": "\n", "\r": "\n", **_WEB_SPACES}.items():
        text = text.replace(old, new)
    return text


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block ends well."""
    target = Path(os.path.realpath(as_path(path)))  # A symbolic link stays one.
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp{target.suffix}"
    try:
        temporary.touch()
        if target.is_file():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise WorkbenchError(f"Cannot write {path}: {reason}. Check that its folder exists and has room.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: PathLike, text: str) -> Path:
    """Write UTF-8 text, gzipped if the path ends in `.gz`. A failed write leaves the old file whole."""
    target, content = as_path(path), text.encode("utf-8")
    with replacing(target) as temporary:
        temporary.write_bytes(gzip.compress(content, mtime=0) if target.suffix.lower() == ".gz" else content)
    return target


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected the path of a file, not {type(path).__name__}.")
    if "\0" in str(path):
        raise WorkbenchError(f"{str(path)!r} is not a path. Remove its null character.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises for an unknown user.


def _chunks(stream: io.BufferedIOBase, what: str) -> Iterator[bytes]:
    """A stream's bytes, for as long as they are within the limit: a pipe has no size to check beforehand."""
    size_bytes = 0
    while chunk := stream.read(_CHUNK_BYTES):
        size_bytes += len(chunk)
        check_limit("file_bytes", size_bytes, what)
        yield chunk
