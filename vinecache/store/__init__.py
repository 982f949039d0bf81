"""Objects on disk: add, materialise, evict, check."""
