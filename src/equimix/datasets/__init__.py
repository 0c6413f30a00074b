"""Example data and marker lists, which need no download, and ready references, which need one."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
