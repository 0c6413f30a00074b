import gzip

import pytest


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        data = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write
