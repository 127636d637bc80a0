"""Training a captioner on annotated boundaries, and scoring its predictions."""
