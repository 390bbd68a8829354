"""A dataset: all the splits of some data, each of which is read once."""

import abc
import dataclasses
import os
from collections.abc import Collection, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import views
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import DataSpec
from slimtrain.datasets.splits import duplicates, group_names, holdout, split_names
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.datasets.targets import Targets
from slimtrain.errors import UserError

Fold = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `open_split`. `class_names` are a trained model's, if there is one."""

    dataset_dir: str | None
    split: str | None = None
    default_split: str = "train"
    class_names: Sequence[str] | None = None
    split_flag: str = "--dataset_split_name"

    def choose_split(self, present: Collection[str], where: str) -> str:
        """Returns the split that was named, or else the default, under any of its usual names.

        For a default that is held out and absent, it returns another held-out split.
        """
        wanted = self.split or self.default_split
        by_lower_case = {name.lower(): name for name in present}
        if found := wanted if wanted in present else by_lower_case.get(wanted.lower()):
            return found
        roles = [split_names.role(wanted)] if wanted.lower() in split_names.GENERAL else []
        if not self.split and split_names.role(wanted) in split_names.HELD_OUT:
            roles += split_names.HELD_OUT
        likely = next(filter(None, (split_names.likeliest(role, present) for role in roles)), [])
        if len(likely) == 1:
            log.info("%s has no split %r: using %r.", where, wanted, likely[0])
            return likely[0]
        raise UserError(
            f"{where} has no split {wanted!r}. "
            f"Set {self.split_flag} to one of: {', '.join(sorted(present))}"
        )


class Dataset(abc.ABC):
    """The splits that `open_dataset` found. Each is read when it is first asked for.

    Attributes:
        path: Where the data lies. For an archive, that is in the cache.
        name: What the user called it, if anything.
        value_range: The range that its images of more than 8 bits showed, once those are read.
        group_by: What tells the images that must stay together, besides near-duplicates.
        idle_flags: The arguments of `open_dataset` that have no effect on it.
        spec: How it is read, unless a registered function does that.
    """

    spec: DataSpec | None = None

    def __init__(self, path: str | None, name: str | None, group_by: str | None = None) -> None:
        self.path, self.name, self.group_by = path, name, group_by
        self.value_range: tuple[float, float] | None = None
        self.idle_flags = set() if group_by == group_names.NOTHING else {"group_by"}
        self._groups: dict[Source, np.ndarray] = {}
        self._sources: dict[object, Source] = {}
        self._parts: dict[float | Fold, tuple[Source, Source]] = {}

    @property
    def root(self) -> str:
        """The folder that the data lies in, or "" if it has none."""
        path = self.path or ""
        return os.path.dirname(path) if os.path.isfile(path) else path

    @property
    @abc.abstractmethod
    def splits(self) -> Sequence[str | None]:
        """The names of the splits that have labels, or `[None]` for data without splits."""

    @property
    def held_out_split(self) -> str | None:
        """The name of the data's own split for validation or, failing that, for testing."""
        roles = (split_names.find_by_role(role, self.splits) for role in split_names.HELD_OUT)
        return next(filter(None, roles), None)

    @property
    def validation_split(self) -> str | None:
        """The `held_out_split`, unless it is for testing, and so must not choose a model."""
        name = self.held_out_split
        return None if split_names.role(name) == split_names.TEST else name

    def split(
        self,
        name: str | None = None,
        *,
        default: str = "train",
        targets: Targets | None = None,
        labels_offset: int = 0,
        validation_fraction: float | None = None,
        fold: Fold | None = None,
        held_back: ImageSet | None = None,
        trained: ImageSet | None = None,
        in_place_of_own: bool = False,
    ) -> Source:
        """Returns the examples of a split, counted and with their labels checked.

        Args:
            name: The split. None stands for `default`.
            default: If this is a held-out split and absent, another held-out one takes its place.
            targets: Those of a trained model, whose classes are then matched by their names.
            labels_offset: Is subtracted from the labels and from the number of classes.
            validation_fraction: For data without a validation split, the share of each class that
                stands in for one. The training split is then what is left.
            fold: `(i, k)` divides the training split into k folds. That of the number i, from 0,
                is then the validation split, and the others are the training split.
            held_back: The images that an earlier start held back, which then stay so.
            trained: Those that it trained on.
            in_place_of_own: Holds a share back even if the data has a validation split.

        Raises:
            UserError: The split is not there, or its files or labels are faulty.
        """
        request = Request(self.path, name, default)
        if fold and validation_fraction:
            raise UserError("each fold validates in turn. Leave --validation_fraction out.")
        if fold and (fold[1] < 2 or not 0 <= fold[0] < fold[1]):
            raise UserError(f"there is no fold {fold[0]} of {fold[1]}. Number two or more from 0.")
        if validation_fraction and not in_place_of_own:
            self._check_share(validation_fraction)
        if which := fold or validation_fraction:
            source = self._part(
                request, targets, which, held_back or ImageSet(), trained or ImageSet()
            )
        else:
            source = self._once(request, targets)
        if names := targets and targets.shared_names:
            return views.by_name(source, names, labels_offset)
        return views.with_offset(source, labels_offset)

    def every_split(
        self, names: Sequence[str] | None = None, validation_fraction: float | None = None
    ) -> list[Source]:
        """Returns the splits of these names, or else all that have labels."""
        parts: Sequence[str | None] = [None, "validation", *filter(None, [self.held_out_split])]
        chosen = names or (parts if validation_fraction else self.splits)
        return [self.split(name, validation_fraction=validation_fraction) for name in chosen]

    def groups(self, source: Source) -> np.ndarray:
        """Returns a number for each example of a split, which those share that must stay together.

        They are copies, near-duplicates, the pages of a stack, and each group of `group_by`.

        Raises:
            UserError: `group_by` does not fit the data.
        """
        if source not in self._groups:
            names, count = self.named_groups(source), source.num_examples
            groups, what = np.arange(count), "near-duplicates"
            if self.group_by != group_names.NOTHING:
                groups = duplicates.groups(source.reader.fingerprints(), source.strata)
                # The pages of a TIFF stack are slices of one volume.
                if (paths := source.reader.files()) and len(set(paths)) < count:
                    groups = duplicates.joined(groups, group_names.numbered(paths))
            if names:
                groups = duplicates.joined(groups, group_names.numbered(names))
                what += f" and each group of --group_by={self.group_by}"
            _, self._groups[source], sizes = np.unique(
                groups, return_inverse=True, return_counts=True
            )
            if len(sizes) < count:
                log.info(
                    "Keeping %s together: %s, of which the largest has %s.",
                    what,
                    f"{count:,} images are {errors.counted(len(sizes), 'group')}",
                    f"{sizes.max():,}",
                )
        return self._groups[source]

    def folds(self, source: Source, count: int) -> np.ndarray:
        """Returns the fold of each example of a split, from 0. Each of its `groups` is in one."""
        return holdout.folds(source, self.groups(source), count, self.root)

    def named_groups(self, source: Source) -> list[str] | None:
        """Returns the group that `group_by` gives each example, or "", if it names any."""
        self.idle_flags.discard("group_by")
        if self.group_by is None or self.group_by == group_names.NOTHING:
            return None
        if not any(names := self._group_names(source, self.group_by)):
            raise UserError(
                f"--group_by={self.group_by} puts none of {source.description} in a group. Name a "
                "column or a pattern that does, or leave it out."
            )
        return names

    @abc.abstractmethod
    def _read(self, request: Request, targets: Targets | None) -> Source: ...

    def _once(self, request: Request, targets: Targets | None) -> Source:
        key = request.split, request.default_split, repr(targets)
        if key not in self._sources:
            self._sources[key] = self._read(request, targets)
        return self._sources[key]

    def _group_names(self, source: Source, group_by: str) -> list[str]:
        return group_names.find(source, group_by)

    def _check_share(self, fraction: float) -> None:
        if not 0 < fraction < 1:
            raise UserError(f"--validation_fraction is {fraction}. Give a share such as 0.1.")
        # Runs of 0.1.0 hold a share back beside a split of any other name, such as `dev`.
        if (own := self.validation_split) and own.lower() in ("validation", "val", "valid"):
            raise UserError(
                f"{self.path or self.name} has its own held-out split, {own!r}. Leave "
                "--validation_fraction out."
            )

    def _part(
        self,
        request: Request,
        targets: Targets | None,
        which: float | Fold,
        held: ImageSet,
        trained: ImageSet,
    ) -> Source:
        wanted = split_names.role(request.split or request.default_split)
        if wanted == split_names.TEST and split_names.find_by_role(
            wanted, [*self.splits, self.held_out_split]
        ):
            return self._once(request, targets)
        wants_held = wanted in split_names.HELD_OUT
        if which not in self._parts:
            whole = self._once(Request(self.path) if wants_held else request, targets)
            if isinstance(which, tuple):
                is_held = self.folds(whole, which[1]) == which[0]
                is_held = holdout.same_fold(whole, is_held, held, trained) if trained else is_held
                sides = ~is_held, is_held
            else:
                is_held = holdout.share(whole, groups := self.groups(whole), which, self.root)
                sides = ~is_held, is_held
                if held:
                    sides = holdout.as_before(whole, groups, is_held, held, trained)
            self._parts[which] = holdout.parts(whole, *sides)
        return self._parts[which][wants_held]
