"""A client's own tools, brought under the pipeline by its hooks."""
