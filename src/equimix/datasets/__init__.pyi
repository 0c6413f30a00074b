from ._cells import cohort as cohort
from ._cells import pbmc as pbmc
from ._markers import markers as markers
from ._references import reference as reference
from ._references import references as references
