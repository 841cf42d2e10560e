import fcntl
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupick.errors import GpupickError
from gpupick.formats import atomic_output
from gpupick.formats.output import OutputFolder


def test_a_file_appears_only_at_the_end_with_the_usual_permissions(tmp_path):
    path = tmp_path / "new" / "folder" / "a"
    with atomic_output(path) as file:
        file.write(b"whole")
        assert not path.exists()
    (tmp_path / "usual").touch()
    assert path.read_bytes() == b"whole"
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_an_interrupt_keeps_the_old_file_and_leaves_nothing_else(put):
    path = put("a", "old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [other.read_text() for other in path.parent.iterdir()] == ["old"]


def test_running_out_of_space_gives_a_message_and_no_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(GpupickError, match=r"a: cannot be written \(File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            with atomic_output(tmp_path / "a") as file:
                file.write(bytes(1000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


def test_a_file_in_the_way_of_a_folder_gives_a_message(put):
    with pytest.raises(GpupickError, match="cannot be written"), atomic_output(put("a") / "b"):
        pass


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GpupickError, match="device"), atomic_output(tmp_path / "pipe"):
        pass
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


def test_a_lock_keeps_out_another_thread_until_it_ends(tmp_path):
    folder = OutputFolder(tmp_path)

    def take(purpose):
        with folder.locked(purpose, wait=False):
            return purpose

    with ThreadPoolExecutor(1) as other:
        with folder.locked("summary"):
            assert isinstance(other.submit(take, "summary").exception(), BlockingIOError)
            assert other.submit(take, "model").result() == "model"
        assert other.submit(take, "summary").result() == "summary"


def test_a_lock_is_a_record_lock_which_holds_between_nodes(tmp_path):
    with (
        OutputFolder(tmp_path).locked("lists"),
        (tmp_path / ".gpupick/locks").open("w") as other,
        pytest.raises(BlockingIOError),
    ):
        fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
