"""Reading features, the recipe that prepares them, and the prepared store."""
