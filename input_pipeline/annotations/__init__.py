"""Reading sentences, boundaries and sheets, and dividing them into splits."""
