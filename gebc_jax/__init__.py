"""The Dual-Stream Transformer: what changed at an event boundary?"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that scoring starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
