"""The flags that every prediction has."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.data import Pixels
from slimtrain.flags.declaring import flag
from slimtrain.flags.devices import Compilation, Devices
from slimtrain.flags.evaluate import Trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction(Pixels, Devices, Compilation, Trained):
    """Prints what a model answers for image files, and for all the images in folders."""

    arguments_name = "IMAGE_OR_FOLDER ..."

    output_file: str | None = flag(
        None, "A .csv for the results. Features may also go to a .npz or a .npy."
    )
    output_dir: str | None = flag(None, "A folder for pictures, such as a segmenter's masks.")
    top_k: int = flag(5, "The classes to give for each image.", at_least=1)
    labels_file: str | None = flag(
        None, "The names of the classes. Unset, the run's, or a labels.txt beside the checkpoint."
    )
    batch_size: int = flag(
        32, "The images in one clone's batch.", at_least=1, at_most=limits.BATCH_SIZE
    )
