"""Which cell types is a bulk sample made of? Deconvolution on AnnData, with or without a reference."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
