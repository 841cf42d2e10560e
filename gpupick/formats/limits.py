"""The sizes past which gpupick refuses a file. Each lies well above anything real."""

MAX_IMAGE_SIDE_PX = 65_536
MAX_IMAGE_PIXELS = 2**29  # twice a Falcon 4 rendered at 16,384 x 16,384
MAX_MICROGRAPHS = 2_000_000
MAX_LABELS = 50_000_000
