"""What every method has, and how one is found by name."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, TypeVar

from .. import methods
from .._utils.messages import Function, InputError, Parameter, require_choice
from .._utils.modality import assay_of
from .._utils.types import Modality


class Method:
    """Base of the frozen dataclasses that configure a method."""

    modalities: ClassVar[tuple[Modality, ...]] = ("expression",)

    @property
    def name(self) -> str:
        """What the method is called in results and messages."""
        return type(self).__name__.lower()

    def options(self) -> dict[str, Any]:
        """The settings, as recorded with a result."""
        return {option.name: getattr(self, option.name) for option in fields(self)} if is_dataclass(self) else {}

    def require_modality(self, modality: Modality) -> None:
        """Refuse data that are not among ``modalities``."""
        if assay_of(modality).name not in self.modalities:
            raise InputError(f"The method {self.name!r} does not model {modality} data. Use the default method.")


Kind = TypeVar("Kind", bound=Method)


def find_method(method: object, kind: type[Kind]) -> Kind:
    """Turn a name, a method class or a configured method into a configured method of this kind."""
    if isinstance(method, str):
        classes = {
            name.lower(): name
            for name in dir(methods)
            if not name.endswith(("Method", "Problem", "Fit", "Network", "TrainedGLS"))
        }
        require_choice(method.lower(), classes, "method")
        method = getattr(methods, classes[method.lower()])
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if isinstance(method, kind):
        return method
    if isinstance(method, Method):
        raise InputError(
            f"The method {method.name!r} is of the other kind: ",
            Function("tl.deconvolve"),
            " runs the methods that use a reference, and ",
            Function("tl.iecp"),
            " those that need none.",
        )
    raise InputError(
        Parameter("method"), f" must be a name, an object from `equimix.methods` or a function, not {method!r}."
    )
