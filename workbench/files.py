"""Reading text from files, and replacing files whole."""

import gzip
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.limits import LIMITS, check_limit

PathLike = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24
# Text pasted from a web page: no-break, figure and narrow spaces, zero-width spaces and word joiners.
_WEB_SPACES = {"\u00a0": " ", "\u2007": " ", "\u202f": " ", "\u200b": "", "\u2060": "", "\ufeff": ""}


def read_text(path: PathLike) -> str:
    """A UTF-8 file, gzipped or not, as `clean_text`."""
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected the path of a file, not {type(path).__name__}.")
    try:
        check_limit("file_bytes", Path(path).stat().st_size, str(path))
        with Path(path).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            content = bytearray()
            while len(content) <= LIMITS.file_bytes and (chunk := stream.read(_CHUNK_BYTES)):
                content += chunk
        check_limit("file_bytes", len(content), f"{path}, unpacked,")
        return clean_text(content.decode("utf-8"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise WorkbenchError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except (OSError, ValueError) as error:
        raise WorkbenchError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from None


def clean_text(text: str) -> str:
    """Text with `\\n` line ends and plain spaces, and without byte-order marks."""
    for old, new in {"\r\n": "\n", "\r": "\n", **_WEB_SPACES}.items():
        text = text.replace(old, new)
    return text


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block ends well."""
    target = Path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp{target.suffix}"
    try:
        temporary.touch()
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise WorkbenchError(f"Cannot write {path}: {reason}. Check that its folder exists and has room.") from None
    finally:
        if temporary.exists():
            temporary.unlink()


def write_text(path: PathLike, text: str) -> Path:
    """Write UTF-8 text; a failed write leaves the old file whole."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")
    return Path(path)
