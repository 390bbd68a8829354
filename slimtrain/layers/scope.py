"""`Scope`: an explicit value that replaces slim's `variable_scope` and `arg_scope`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import keras

from slimtrain import errors

Tensor: TypeAlias = Any
Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None
Initializer: TypeAlias = str | keras.Initializer
Regularizer: TypeAlias = Callable[[Tensor], Tensor] | None

_NO_PENALTY: dict[str, Any] = {"weight_decay": 0.0, "weights_regularizer": None}


class Normalizer(Protocol):
    """Normalises and then activates. `name` is its scope under the layer that it follows."""

    @property
    def name(self) -> str: ...

    def __call__(self, s: "Scope", x: Tensor) -> Tensor: ...


@dataclasses.dataclass(frozen=True)
class Scope:
    """A path for variables' names, the defaults of the layers under it, and the net's end points.

    `s / "conv1"` descends and `s.using(activation=None)` changes defaults; both give a new scope.
    The defaults are slim's.

    Attributes:
        path: What the names of the variables begin with.
        activation: A Keras activation's name, a function, or None. The function may call layers.
        normalizer: What follows each kernel in place of biases, such as `BatchNorm()`.
        weights_initializer: A Keras initializer, or its name, for kernels.
        biases_initializer: The same for biases. With None, a layer has none.
        weight_decay: `weight_decay * sum(w ** 2) / 2` joins the loss for each kernel.
        biases_decay: The same for biases.
        padding: "SAME" or "VALID", for convolutions and pooling.
        end_points: The tensors that `end_point` recorded, by name. Derived scopes share the dict.
        weights_regularizer: From a kernel to its term of the loss, such as `l1_regularizer(1e-5)`.
            Setting it, to None too, takes the place of `weight_decay`, and the other way round.
        trainable: Whether kernels, biases and slopes train. As in slim, a normalizer that follows
            a kernel has its own say.
    """

    path: str = ""
    activation: Activation = "relu"
    normalizer: Normalizer | None = None
    weights_initializer: Initializer = "glorot_uniform"
    biases_initializer: Initializer | None = "zeros"
    weight_decay: float = 0.0
    biases_decay: float = 0.0
    padding: str = "SAME"
    end_points: dict[str, Tensor] = dataclasses.field(default_factory=dict, repr=False)
    weights_regularizer: Regularizer = None
    trainable: bool = True

    def __truediv__(self, name: str) -> "Scope":
        return self.using(path=join(self.path, name))

    def using(self, **defaults: Any) -> "Scope":
        """Returns a copy with the given fields changed, as in `s.using(activation=None)`."""
        known = [field.name for field in dataclasses.fields(self)]
        for name in defaults.keys() - known:
            raise errors.unknown("layer option", name, known)
        if defaults.keys() & _NO_PENALTY.keys():
            defaults = _NO_PENALTY | defaults
        return dataclasses.replace(self, **defaults)

    def end_point(self, x: Tensor, name: str | None = None) -> Tensor:
        """Records `x` among the end points, by default under the whole path, and returns it."""
        self.end_points[name or self.path] = x
        return x


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
