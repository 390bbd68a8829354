"""Nothing that a plain install brings is under the GPL, and no library within a wheel is either."""

import importlib.metadata
import re
import tomllib

from packaging.requirements import Requirement

from tests.support import ROOT

# The shared libraries that wheels may bundle. Read the licence of a new one before adding it.
PERMISSIVE = {
    *("aec", "avif", "brotlicommon", "brotlidec", "freetype", "harfbuzz", "hdf5", "hdf5_hl"),
    *("jpeg", "lcms2", "lzma", "openblasp", "openjp2", "png16", "scipy_openblas"),
    *("scipy_openblas64_", "sharpyuv", "sz", "tiff", "webp", "webpdemux", "webpmux", "Xau"),
    *("xcb", "zstd"),
}
LGPL = {"de265", "heif", "quadmath"}
WITH_GCCS_RUNTIME_EXCEPTION = {"gfortran", "gomp"}


def required():
    """Returns the installed distributions that the dependencies lead to, by name."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting, found = list(map(Requirement, project["dependencies"])), {}
    while waiting:
        one = waiting.pop()
        if (key := (one.name, *sorted(one.extras))) not in found:
            found[key] = importlib.metadata.distribution(one.name)
            extras = [{"extra": extra} for extra in ("", *one.extras)]
            others = map(Requirement, found[key].requires or ())
            waiting += [x for x in others if not x.marker or any(map(x.marker.evaluate, extras))]
    return {one.name: one for one in found.values()}


def test_no_dependency_declares_the_gpl():
    for name, one in required().items():
        stated = [one.metadata.get_all(key, []) for key in ("Classifier", "License-Expression")]
        # After its first line, this field may hold the terms of all that is bundled.
        stated += [[text.partition("\n")[0] for text in one.metadata.get_all("License", [])]]
        assert not re.search(r"\bA?GPL|GNU (Affero )?General", str(stated)), name


def test_each_bundled_library_is_known_to_be_free_of_the_gpl():
    bundled = {
        re.split(r"[-.]", path.name)[0].removeprefix("lib"): name
        for name, one in required().items()
        for path in one.files
        if path.parent.name.endswith(".libs")
    }
    known = PERMISSIVE | LGPL | WITH_GCCS_RUNTIME_EXCEPTION
    assert {library: name for library, name in bundled.items() if library not in known} == {}
