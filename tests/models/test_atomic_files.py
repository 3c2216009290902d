import stat

import pytest

from models.atomic_files import write_atomically


@pytest.mark.parametrize("name", ["model.bin", "人" * 85])
def test_file_is_replaced_when_the_block_ends_and_is_private(tmp_path, name):
    path = tmp_path / name
    path.write_text("old")
    with write_atomically(path) as temporary_path:
        temporary_path.unlink()
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_interrupted_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "model.bin"
    path.write_text("old")

    def write_and_interrupt():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
