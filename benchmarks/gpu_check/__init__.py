"""First contact with a GPU: `make gpu-check`."""
