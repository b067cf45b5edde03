import gzip
import os
import stat
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.files import clean_text, read_text, replacing, write_text


def test_text_is_cleaned(tmp_path):
    path = tmp_path / "pasted"
    path.write_bytes("\ufeffa\u00a0b\r\nZürich\u200b\r计算\n".encode())
    assert read_text(path) == "a b\nZürich\n计算\n"


@given(st.text(), st.sampled_from(["a.txt", "a.txt.gz"]))
def test_write_then_read_is_the_identity(tmp_path_factory, text, name):
    path = write_text(tmp_path_factory.getbasetemp() / name, clean_text(text))
    assert read_text(path) == clean_text(text)
    assert path.read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")


@given(st.integers(0, 60), st.binary(max_size=4))
def test_damaged_gzip_raises_only_workbench_errors(tmp_path_factory, position, inserted):
    content, path = gzip.compress(bytes(range(32, 96)), mtime=0), tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content[:position] + inserted + content[position + 1 :])
    with suppress(wb.WorkbenchError):
        assert isinstance(read_text(path), str)


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\nb\né".encode("cp1252"), "line 3: this is not UTF-8"), (gzip.compress(b"abc", mtime=0)[:-5], "damaged gzip")],
)
def test_unreadable_content_names_its_cause(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("use", [read_text, lambda path: write_text(path, "text")])
def test_bad_paths(use, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "file", tmp_path / ("x" * 300), "a\0b", None, {"a": 1}):
        with pytest.raises(wb.WorkbenchError):
            use(path)
    assert list(tmp_path.iterdir()) == []


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_text("~/a.txt", "text") == tmp_path / "a.txt"
    assert read_text("~/a.txt") == "text"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_is_exact(pack, tmp_path):
    (tmp_path / "file").write_bytes(pack(b"a" * 1000))
    wb.set_limits(file_bytes=1000)
    assert len(read_text(tmp_path / "file")) == 1000
    wb.set_limits(file_bytes=999)
    with pytest.raises(wb.LimitError, match="file_bytes"):
        read_text(tmp_path / "file")


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[gzip.compress(b"text")], daemon=True).start()
    assert read_text(tmp_path / "pipe") == "text"


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    def write_half(path):
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")

    path = write_text(tmp_path / "a.txt", "old")
    with pytest.raises(wb.WorkbenchError, match="No space left"):
        write_half(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_rewritten_file_keeps_its_mode_and_its_links(tmp_path):
    path = write_text(tmp_path / "private", "old")
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    write_text(tmp_path / "link", "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)
