"""When does a sentence happen in a video, and what changed at this moment?"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
