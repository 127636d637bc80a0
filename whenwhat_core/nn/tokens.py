"""The word ids that every vocabulary reserves."""

PADDING, UNKNOWN = 0, 1
