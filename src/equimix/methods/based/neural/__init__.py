"""Networks that are trained on mixtures of the reference's cells.

Both minimise the mean of ``|network(mixture) - proportions|^2``. DISSECT adds the same error for the consistency
``network(b * real + (1 - b) * mixture) = b * network(real) + (1 - b) * proportions``.
"""

from .dissect import Dissect
from .network import Network
from .scaden import Scaden

__all__ = ["Dissect", "Network", "Scaden"]
