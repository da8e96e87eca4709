"""Tree attention as Pallas kernels: `tpu.tree_attention` and `gpu.tree_attention`."""
