"""Configurable methods. The table of them is ``__init__.pyi``; a method's name is its class's in lower case."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
