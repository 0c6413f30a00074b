import pytest

from equimix._utils import memory


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_limit() == 123456789


def test_the_limit_of_the_process_counts(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda _: (1234, -1))
    assert memory.memory_limit() == 1234
