"""The daemon, its protocol, its client, and fetching by name."""
