"""The train step, optimisers, the EMA and checkpoints. It knows no method."""
