"""Splits names into words, and has the usual words for folders of images and of masks."""

import re
import unicodedata

IMAGE = frozenset(("image", "images", "img", "imgs", "photo", "photos", "pictures", "input", "rgb"))
IMAGE |= {"inputs", "original", "originals", "sat", "frames"}
MASK = frozenset(("mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann"))
MASK |= {"gt", "truth", "groundtruth", "seg", "segmentation", "segmentations", "semantic"}
MASK |= {"trimap", "trimaps", "manual"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_GLUED = re.compile(r"(train|val|test)(set|data|list|annot|images|imgs|labels|masks)")


def words(name: str) -> list[str]:
    """Returns `JPEGImages_v2` as jpeg, images, v and 2."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        found += glued.groups() if (glued := _GLUED.fullmatch(word)) else [word]
    return found


def has(name: str, known: frozenset[str] | set[str]) -> bool:
    """Whether any of a name's words is among the `known`."""
    return not known.isdisjoint(words(name))


def composed(name: str) -> str:
    """Returns a name as any system would spell it. macOS keeps an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).strip()


def is_background(name: str) -> bool:
    return words(name) in (["background"], ["bg"])


def folded(heading: str) -> str:
    """Returns a heading in lower case, without its spaces and signs."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower())
