"""From a path to rows: reading and extracting features, their recipe, and the prepared store."""
