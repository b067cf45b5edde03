"""The `Report` type, and how it becomes a page, a PDF or a table."""
