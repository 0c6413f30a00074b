from tests.reference.conftest import cells, cohort, expected

__all__ = ["cells", "cohort", "expected"]
