"""Task keys, function fingerprints, recorded results and explanations."""
