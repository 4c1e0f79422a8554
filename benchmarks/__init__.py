"""Speed and memory, as ratios beside a peer in one run. `python -m benchmarks --help` lists the parts."""

PARTS = ("kernels", "sizes", "blas", "minilm", "optimize", "advice", "reading", "keystrokes", "llama", "growth", "soak")
