from .library import Library, Result
from .models import Answer, Caption, Captioner, Change, Found, Grounder, Moment
from .settings import InputError, load_config
from .training import train

__all__ = [
    "Answer",
    "Caption",
    "Captioner",
    "Change",
    "Found",
    "Grounder",
    "InputError",
    "Library",
    "Moment",
    "Result",
    "load_config",
    "train",
]
