import errno
import os
import stat

import pytest

from ulmus.store import write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs a POSIX file system.")


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    return path


def write_new_content(path, error=None):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        if error:
            raise error


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_write_atomically_replaces_file_on_exit(existing_path):
    with write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("new")
        assert existing_path.read_text() == "old"
        assert temporary_path.suffix == ".csv"  # writers infer the format from the suffix
    assert read_directory(existing_path.parent) == {"result.csv": "new"}


@pytest.mark.parametrize("name", ["result.csv", "another.csv"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, OSError])
def test_write_atomically_leaves_directory_unchanged_on_error(error, name, existing_path):
    with pytest.raises(error, match=r"^injected$"):
        write_new_content(existing_path.with_name(name), error("injected"))
    assert read_directory(existing_path.parent) == {"result.csv": "old"}


def test_write_atomically_names_target_when_disk_is_full(existing_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"Cannot write .*result\.csv: No space left"):
        write_new_content(existing_path)
    assert read_directory(existing_path.parent) == {"result.csv": "old"}


def test_write_atomically_rejects_directory_and_missing_parent(tmp_path):
    with pytest.raises(IsADirectoryError, match="is a directory"):
        write_new_content(tmp_path)
    with pytest.raises(FileNotFoundError, match="create the directory"):
        write_new_content(tmp_path / "absent" / "result.csv")


@posix_only
def test_write_atomically_rejects_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_new_content(pipe)
    assert pipe.is_fifo()


@posix_only
def test_write_atomically_preserves_permissions(existing_path):
    existing_path.chmod(0o600)
    write_new_content(existing_path)
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o600


@posix_only
def test_write_atomically_preserves_symlink(existing_path):
    link = existing_path.with_name("latest.csv")
    link.symlink_to(existing_path)
    write_new_content(link)
    assert link.is_symlink()
    assert existing_path.read_text() == "new"
