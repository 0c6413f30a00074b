from ._bulk import read_bulk as read_bulk
from ._markers import read_markers as read_markers
from ._models import read_model as read_model
from ._models import read_network as read_network
from ._reference import read_reference as read_reference
from ._report import write_report as write_report
