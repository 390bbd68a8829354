"""Images without labels or masks."""

import os

from slimtrain.datasets import listing
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import MASKS, DataSpec


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    return {name: _split(spec, name, catalog.root) for name in spec.splits}


def _split(spec: DataSpec, name: str | None, root: Folder) -> Split:
    paths: list[str] = []
    stems: list[str] = []
    for place in (x for pattern in spec.splits[name].path for x in root.expand(pattern)):
        is_file = listing.is_image_name(place) and place not in root.folders
        folder = root if is_file else root.open(place)
        paths += (own := [root.locate(place)] if is_file else folder.all_images)
        stems += (listing.stem(path.removeprefix(os.path.join(folder.path, ""))) for path in own)
    store = FileStore({"image": paths}, stems)
    description = "the images in " + " and ".join(map(root.locate, spec.splits[name].path))

    def open_split() -> Source | MaskFiles:
        is_for_masks = spec.targets == MASKS
        return MaskFiles(store) if is_for_masks else Source(ImageReader(store), description, name)

    return Split(description, open_split, False, paths)
