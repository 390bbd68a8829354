"""The most that slimtrain takes. Each is above what people bring, and below what ends a machine."""

__all__ = ["BATCH_SIZE", "IMAGE_SIDE"]

# A file of a few kilobytes can claim a size that no memory holds. This many take 360 MB.
IMAGE_PIXELS = 120_000_000
IMAGE_BYTES = 512 << 20
TABLE_BYTES = 512 << 20
CLASSES = 1_000_000
# Images times different tags. This many take 2 GB.
TAG_CELLS = 500_000_000
FOLDS = 1000
IMAGE_SIDE = 8192
BATCH_SIZE = 65_536
# The longer side of an image that a segmenter enlarges or pads whole.
ENLARGED_SIDE = 32_768
# The random scales that a step size may give.
SCALES = 100_000
