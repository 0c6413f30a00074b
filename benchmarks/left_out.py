"""Choose a model's constants with one study left out at a time.

Each constant is tried at a few values, with the others as they are; where a value switches a rule off, it is among
them. For each study, every constant then gets the value that does best on the other studies, and the study is scored
with that combination. This measures the choice of values. The models' form was chosen with all studies in view.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import pandas as pd
from common import show


class Trial(Protocol):
    """Samples of one study with their truth."""

    @property
    def study(self) -> str: ...

    def scores(self) -> dict[str, float]:
        """Under the present constants: the ``loss`` that is minimised, and figures to show. ``rmse`` is a log."""


@contextmanager
def constants(classes: Sequence[object], values: Mapping[str, object]) -> Iterator[None]:
    owners = {name: next(vars(one) for one in classes if name in vars(one)) for name in values}
    before = {name: owners[name][name] for name in values}
    try:
        for name, value in values.items():
            owners[name][name] = value
        yield
    finally:
        for name, value in before.items():
            owners[name][name] = value


def unlogged(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.apply(lambda column: np.exp(column) if column.name == "rmse" else column)


def leave_out(
    title: str, trials: Sequence[Trial], classes: Sequence[object], alternatives: Mapping[str, Sequence[object]]
) -> None:
    """Show what each value does, and the scores of left-out studies. Studies count equally."""

    def by_study(values: Mapping[str, object], study: str | None = None) -> pd.DataFrame:
        chosen = [trial for trial in trials if study in (None, trial.study)]
        with constants(classes, values):
            return (
                pd.DataFrame([trial.scores() for trial in chosen])
                .groupby(np.array([one.study for one in chosen]))
                .mean()
            )

    present = by_study({})
    settings = {f"{name} = {value}": (name, value) for name in alternatives for value in alternatives[name]}
    changes = {label: by_study(dict([setting])) - present for label, setting in settings.items()}
    losses = pd.DataFrame({setting: change["loss"] for setting, change in changes.items()})
    effects = pd.DataFrame({setting: change.mean() for setting, change in changes.items()}).T
    show(f"{title}: the change from the present scores; for the RMSE, a ratio", unlogged(effects))

    def choice(study: str) -> dict[str, object]:
        gains = losses.drop(study).mean().loc[lambda loss: loss < 0].sort_values(ascending=False)
        return dict(settings[label] for label in gains.index)  # a constant's best value comes last

    left_out = pd.concat([by_study(choice(study), study) for study in present.index])
    tables = {"present": present, "left out": left_out}
    for table in tables.values():
        table.loc[f"all {len(table)} studies"] = table.mean()
    show(f"{title}: scores", pd.concat({name: unlogged(table) for name, table in tables.items()}, axis=1))
