"""One file for each peer, at the best settings found for it."""
