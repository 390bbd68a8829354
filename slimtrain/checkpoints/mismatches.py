"""Says why a checkpoint does not fit a model, and what to do."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

from slimtrain import console
from slimtrain.checkpoints.checkpoint import Checkpoint
from slimtrain.checkpoints.selection import SHADOW_SUFFIX, scopes_of
from slimtrain.errors import UserError, counted, listing, nearest

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """A variable's name, its shape in the checkpoint, and its other shape in the model."""

    name: str
    checkpoint: Shape
    model: Shape

    def differs_only_in(self, axis: int) -> bool:
        """Whether the shapes differ in this axis alone: -1 is a kernel's outputs, -2 its inputs."""
        if len(self.checkpoint) != len(self.model):
            return False
        axes = range(-len(self.model), 0)
        return [i for i in axes if self.checkpoint[i] != self.model[i]] == [axis]

    @property
    def is_first_kernel(self) -> bool:
        """Whether this is a convolution over an image, whose channels are not the model's."""
        if len(self.model) < 4 or not self.differs_only_in(-2):
            return False
        return min(self.checkpoint[-2], self.model[-2]) <= 4

    @property
    def is_adaptable(self) -> bool:
        """Whether `adapt_input_channels` can fit this kernel to the model's channels."""
        return self.is_first_kernel and self.checkpoint[-2] == 3 and "depthwise" not in self.name


class ShapeMismatchError(UserError):
    """Some variables have another shape in the checkpoint.

    Attributes:
        path: The checkpoint.
        mismatches: Each variable's name and shapes.
        classes: The checkpoint's and the model's class counts, if the heads differ in just that.
        head_scopes: The scopes of those heads.
        channels: The checkpoint's and the model's input channels, if they differ.
        facts: The message without its advice.
    """

    def __init__(self, path: str, mismatches: Sequence[Mismatch], names: Collection[str]) -> None:
        self.path = path
        self.mismatches = tuple(mismatches)
        first = _first_kernel(mismatches)
        self.channels = (first.checkpoint[-2], first.model[-2]) if first else None
        stem = _layer(first.name, names) if first else None
        rest = [m for m in mismatches if _layer(m.name, names) != stem]
        self.classes = _class_counts(rest)
        self.head_scopes = _head_scopes(rest, names) if self.classes else ()
        self.facts = _both_shapes(path, mismatches)

        advice = []
        if first and stem:
            advice.append(_channel_advice(first, _as_prefix(stem, names)))
        if self.classes:
            advice.append(_class_advice(*self.classes, self.head_scopes))
        elif rest:
            advice.append(
                "The checkpoint is of another net, or of this one with another width or image "
                "size. Check --model_name, or leave these out with --checkpoint_exclude_scopes."
            )
        super().__init__("\n".join([self.facts, *advice]))


class MissingVariablesError(UserError):
    """Some variables are not in the checkpoint.

    Attributes:
        path: The checkpoint.
        missing: Their names.
        renaming: The model's prefix, and the checkpoint's that fits in its place, if one does.
        facts: The message without its advice.
    """

    def __init__(
        self, checkpoint: Checkpoint, missing: Sequence[str], wanted: Collection[str]
    ) -> None:
        self.path = checkpoint.path
        self.missing = tuple(missing)
        self.renaming = _renaming(missing, [n for n in checkpoint.shapes if n not in wanted])
        lines = [f"{n}  (nearest: {self._nearest(n, checkpoint)})" for n in missing[:3]]
        self.facts = (
            f"{self.path} lacks {len(missing):,} of {counted(len(wanted), 'variable')}:\n"
            + listing([*lines, *missing[3:]], limit=3)
        )
        super().__init__(f"{self.facts}\n{self._advice(checkpoint, len(wanted))}")

    def _nearest(self, name: str, checkpoint: Checkpoint) -> str:
        if self.renaming:
            renamed = self.renaming[1] + name.removeprefix(self.renaming[0])
            if renamed in checkpoint:
                return renamed
        alike = [n for n in checkpoint.shapes if n.endswith(name.rpartition("/")[2])]
        return next(iter(nearest(name, alike or checkpoint.shapes, 1)), "none")

    def _advice(self, checkpoint: Checkpoint, wanted: int) -> str:
        if any(n.endswith(":0") and n.removesuffix(":0") in checkpoint for n in self.missing):
            return "Names in a checkpoint have no `:0`. Drop it from the dict's keys."
        if self.renaming:
            old, new = self.renaming
            key = " + ".join(
                [repr(new)] * bool(new) + [f"name.removeprefix({old!r})" if old else "name"]
            )
            return (
                f"The outer scope is {new or 'absent'} in the checkpoint and {old or 'absent'} in "
                "the model. Check --model_name. If it is right, change the model's `scope`, or "
                "rename:\n"
                f"  {{{key}: v for name, v in slimtrain.get_variables(model).items()}}"
            )
        if "_CHECKPOINTABLE_OBJECT_GRAPH" in checkpoint:
            return "It was written by tf.train.Checkpoint, without names. Restore it with that."
        if len(self.missing) == wanted:
            roots = collections.Counter(name.partition("/")[0] for name in checkpoint.shapes)
            return (
                f"It is of another net, with variables under {roots.most_common(1)[0][0]}. "
                "Check --model_name and the checkpoint's path."
            )
        return (
            "Check --model_name. To start these afresh, list their scopes in "
            "--checkpoint_exclude_scopes, or add --ignore_missing_vars."
        )


def check_shadows(checkpoint: Checkpoint, missing: Sequence[str]) -> None:
    """Refuses to look for moving averages in a checkpoint that has none."""
    wanted = any(name.endswith(SHADOW_SUFFIX) for name in missing)
    if wanted and not any(name.endswith(SHADOW_SUFFIX) for name in checkpoint.shapes):
        raise UserError(
            f"{checkpoint.path} holds no moving averages: it was not trained with "
            "--moving_average_decay. Drop --moving_average_decay to use its plain weights."
        )


def _both_shapes(path: str, mismatches: Sequence[Mismatch]) -> str:
    def text(shape: Shape) -> str:
        return f"[{','.join(map(str, shape))}]"

    rows = [
        (m.name, f"checkpoint {text(m.checkpoint)}", f"model {text(m.model)}") for m in mismatches
    ]
    lines = console.table(rows).splitlines()
    verb = "has" if len(rows) == 1 else "have"
    return f"{counted(len(rows), 'variable')} in {path} {verb} another shape:\n{listing(lines)}"


def _first_kernel(mismatches: Sequence[Mismatch]) -> Mismatch | None:
    """Returns the kernel whose input channels differ because those of the images do, if any."""
    outputs = {(m.checkpoint[-1:], m.model[-1:]) for m in mismatches}
    kernels = (m for m in mismatches if m.is_first_kernel)
    return next((m for m in kernels if (m.checkpoint[-2:-1], m.model[-2:-1]) not in outputs), None)


def _class_counts(mismatches: Sequence[Mismatch]) -> tuple[int, int] | None:
    """Returns the checkpoint's and the model's class counts, if nothing else differs.

    A hidden layer of another width would change the next layer's inputs too.
    """
    if not all(m.differs_only_in(-1) for m in mismatches):
        return None
    counts = {(m.checkpoint[-1], m.model[-1]) for m in mismatches}
    return counts.pop() if len(counts) == 1 else None


def _layer(name: str, names: Collection[str]) -> str:
    """Returns the scope of the layer that owns a variable, or its slot or shadow."""
    name = name.removesuffix(SHADOW_SUFFIX)
    variable = next((scope for scope in scopes_of(name) if scope in names), name)
    return variable.rpartition("/")[0] or variable


def _head_scopes(mismatches: Sequence[Mismatch], names: Collection[str]) -> tuple[str, ...]:
    heads: dict[str, None] = {}
    for mismatch in mismatches:
        layer = _layer(mismatch.name, names)
        head = next((s for s in scopes_of(layer) if s.lower().endswith("logits")), layer)
        heads[_as_prefix(head, names)] = None
    return tuple(sorted(heads, key=lambda head: "aux" in head.lower()))


def _as_prefix(scope: str, names: Collection[str]) -> str:
    """Returns `fc1/` where `fc1` would exclude `fc10` too."""
    wider = any(n.startswith(scope) and not f"{n}/".startswith(f"{scope}/") for n in names)
    return f"{scope}/" if wider and scope not in names else scope


def _class_advice(stored: int, wanted: int, heads: Sequence[str]) -> str:
    advice = f"The checkpoint has {stored} classes and the model has {wanted}. "
    if (stored, wanted) == (1000, 1001):
        advice += "It has no background class: to use its head, add --labels_offset=1.\n"
    elif (stored, wanted) == (1001, 1000):
        advice += "Its class 0 is the background: to use its head, drop --labels_offset=1.\n"
    return f"{advice}To fine-tune, add\n  --checkpoint_exclude_scopes={','.join(heads)}"


def _channel_advice(kernel: Mismatch, scope: str) -> str:
    stored, wanted = kernel.checkpoint[-2], kernel.model[-2]
    cures = {(3, 1): ["Drop --use_grayscale"], (1, 3): ["Add --use_grayscale"]}.get(
        (stored, wanted), [f"Give the model {counted(stored, 'channel')}"]
    )
    if kernel.is_adaptable:
        cures.append("fit the kernel with --adapt_input_channels")
    cures.append(f"train that layer afresh with --checkpoint_exclude_scopes={scope}")
    return (
        f"The checkpoint takes images of {counted(stored, 'channel')} and the model takes "
        f"{wanted}. {', or '.join(cures)}"
    )


def _renaming(missing: Sequence[str], stored: Collection[str]) -> tuple[str, str] | None:
    """Returns the change of outer scopes that finds the most missing names, if most are found."""

    def splits(name: str) -> list[tuple[str, str]]:
        # A tail keeps its layer: a bare `weights` would fit anything.
        heads = ["", *(f"{scope}/" for scope in scopes_of(name)[:-1])]
        return [(head, name.removeprefix(head)) for head in heads]

    heads_by_tail = collections.defaultdict(list)
    for name in stored:
        for head, tail in splits(name):
            heads_by_tail[tail].append(head)
    votes = collections.Counter(
        (old, new) for name in missing for old, tail in splits(name) for new in heads_by_tail[tail]
    )
    best = max(votes, key=lambda pair: (votes[pair], -len("".join(pair))), default=None)
    return best if best and votes[best] > len(missing) * 0.8 else None
