import pytest

import equimix as em
from equimix._utils.atomic import atomic_path


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_write_leaves_the_earlier_file_and_no_litter(tmp_path, failure):
    path = tmp_path / "result.csv"
    path.write_text("earlier")

    def write():
        with atomic_path(path) as scratch:
            scratch.write_text("half")
            raise failure

    with pytest.raises(failure):
        write()
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "private.csv", tmp_path / "link.csv"
    path.write_text("earlier")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "cause"), [("absent/result.csv", "no folder"), (".", "not a file")])
def test_impossible_places_are_refused(tmp_path, name, cause):
    with pytest.raises(em.InputError, match=cause), atomic_path(tmp_path / name):
        pass
