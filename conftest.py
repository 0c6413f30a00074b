import os
from pathlib import Path

import matplotlib.pyplot as plt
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


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
