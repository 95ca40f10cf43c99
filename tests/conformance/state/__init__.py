"""Models whose saved programs only imply what the dynamic graph does."""
