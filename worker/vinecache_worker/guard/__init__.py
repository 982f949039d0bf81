"""The guard: no task's result rests on a shared input that was changed, or that came wrong."""
