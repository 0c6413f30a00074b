from ._mixtures import mixtures as mixtures
from ._pseudobulk import pseudobulk as pseudobulk
from ._split_donors import split_donors as split_donors
