import os
from pathlib import Path
from urllib.parse import urlsplit

import matplotlib.pyplot as plt
import pooch
import pytest
import scipy.linalg  # noqa: F401  (loads its BLAS, to be limited below)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

collect_ignore = ["src/equimix/methods/based/neural/training.py"]  # needs JAX to import, and has no examples

plt.switch_backend("agg")
settings.register_profile(
    "equimix", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("equimix")
threadpool_limits(1)  # test processes already fill the cores


@pytest.fixture(scope="session")
def shared():
    """The evaluation data: the original programs' outputs, and cases with known proportions."""
    folder = Path(os.environ.get("EQUIMIX_EVALUATION", Path(__file__).parent.parent / "shared"))
    if not (folder / "golden").is_dir():
        pytest.skip("the evaluation data are absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _offline(tmp_path_factory):
    """No test sees the user's downloads, or reaches a server other than its own."""
    download, cache = pooch.HTTPDownloader.__call__, tmp_path_factory.mktemp("cache")

    def from_loopback_only(self, url, *arguments):
        if urlsplit(url).hostname != "127.0.0.1":
            raise ConnectionError("tests have no network")
        return download(self, url, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pooch.HTTPDownloader, "__call__", from_loopback_only)
        patch.setattr(pooch, "os_cache", lambda _: cache)
        patch.delenv("EQUIMIX_DATA", raising=False)
        yield


@pytest.fixture
def downloads(shared, monkeypatch):
    """The publishers' files, which are among the evaluation data."""
    monkeypatch.setenv("EQUIMIX_DATA", str(shared / "catalogue" / "files"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
