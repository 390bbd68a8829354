"""The names and shapes of a net's variables, found without making the variables."""

import concurrent.futures
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

import keras

from slimtrain import variables
from slimtrain.layers.batch_norms import batch_norms

T = TypeVar("T")
Shapes = dict[str, tuple[int, ...]]

# No layer is this wide by design, so it marks those whose width is the class count.
MARKER = 9973
# A head's scope, from the start of a name.
AUXILIARY = re.compile(r"(.*?/)??aux[^/]*(?=/)", re.IGNORECASE)
_LOGITS = re.compile(r".*?logits(?=/)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Shapes by name, with no root scope and in the order of creation, and batch norm's decay."""

    shapes: Shapes
    batch_norm_decay: float


def measure_layout(build: Callable[[], keras.Model]) -> Layout:
    model = without_values(build)
    decays = [norm.decay for norm in batch_norms(model)]
    shapes = {name: tuple(v.shape) for name, v in variables.by_name(model).items()}
    return Layout(shapes, max(decays, default=0.0))


def without_values(build: Callable[[], T]) -> T:
    """Returns what `build` does, with variables that have a shape and take no memory."""

    def stateless() -> T:
        with keras.StatelessScope(initialize_variables=False):
            return build()

    # Keras lists such variables for each thread, and fills them all at the thread's next build.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(stateless).result()


def scopes_of(heads: Iterable[str], names: Iterable[str]) -> list[str]:
    """Returns prefixes for `--checkpoint_exclude_scopes`: `fc1/` where `fc1` would take `fc10`."""
    scopes: dict[str, None] = {}
    for name in sorted(heads, key=lambda name: bool(AUXILIARY.match(name))):
        match = AUXILIARY.match(name) or _LOGITS.match(name)
        scope = match[0] if match else name.rpartition("/")[0] or name
        wider = any(n.startswith(scope) and not f"{n}/".startswith(f"{scope}/") for n in names)
        scopes[f"{scope}/" if wider else scope] = None
    return list(scopes)
