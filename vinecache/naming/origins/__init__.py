"""URLs: what they are called, and how to get exactly the bytes that were named."""
