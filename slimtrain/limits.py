"""The most that slimtrain takes. Each is above what people bring, and below what ends a machine."""

__all__ = ["BATCH_SIZE", "IMAGE_SIDE", "REPEATS", "WIDTH"]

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
# A factor on an image's sides or on a net's channels, and how many a step size may give.
SCALE, SCALES = 8, 100_000
FRAMES = 4096
# Those that are held at once, for one step or for one call of compiled code.
BATCHES = 1024
# The clones of a process or the processes of a launch, and the tasks of a whole cluster.
LOCAL_REPLICAS, WORKERS = 128, 4096
THREADS = 1024
# Their names have five digits.
SHARDS = 99_999
# A net's base channels, and the units, cells, towers or samples that it has one after the other.
WIDTH, REPEATS = 2048, 256
# The options that set the size of a net of the zoo, whether a flag or `--model_options` gives them.
NET_OPTIONS = {
    **dict.fromkeys(("depth_multiplier", "filter_depth_multiplier", "stem_multiplier"), SCALE),
    **dict.fromkeys(("base_channels", "min_depth", "min_base_depth", "divisible_by"), WIDTH),
    **dict.fromkeys(("num_conv_filters", "nas_stem_output_num_conv_filters"), WIDTH),
    **dict.fromkeys(("aspp_convs_filters", "decoder_filters"), WIDTH),
    **dict.fromkeys(("num_cells", "num_units", "atrous_rates", "multi_grid"), REPEATS),
    **dict.fromkeys(("logits_kernel_size", "first_temporal_kernel_size"), 31),
    "image_pyramid": SCALE,
    "image_pooling_stride": IMAGE_SIDE,
}
