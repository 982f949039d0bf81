"""`vinecache-worker`: the real vine_worker, with a node store behind it."""
