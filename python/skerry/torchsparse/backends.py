"""TorchSparse's switches for speed. They may be set, and have no effect."""

benchmark = False
allow_tf32 = False  # Skerry follows PyTorch's setting for matrix products.
allow_fp16 = True
hash_rsv_ratio = 2
