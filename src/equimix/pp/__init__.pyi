from ._normalize import normalize as normalize
from ._reference import reference as reference
