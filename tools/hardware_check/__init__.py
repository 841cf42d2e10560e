"""Everything that needs a GPU, in one command. See docs/cuda.md."""
