from .models import Answer, Caption, Captioner, Change, Moment
from .search.library import Grounder, Library, Result
from .search.ranking import Found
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
