"""The image handle, the working scale and preparation, for particles and sections alike."""
