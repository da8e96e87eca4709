"""Cached, batched decoding, and the scheduler that plays many episodes at once."""
