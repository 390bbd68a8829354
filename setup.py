"""Maps the four top-level folders into the package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

# A top-level `datasets` would collide with Hugging Face's, and `nets` with a checkout of slim.
NESTED = ("flags", "nets", "datasets", "preprocessing")

nested = find_packages(include=[pattern for name in NESTED for pattern in (name, f"{name}.*")])
setup(
    packages=find_packages(include=["slimtrain", "slimtrain.*"])
    + [f"slimtrain.{name}" for name in nested],
    package_dir={"slimtrain": "slimtrain"} | {f"slimtrain.{name}": name for name in NESTED},
    package_data={
        "slimtrain": ["py.typed"],
        "slimtrain.nets": ["*.txt"],
        "slimtrain.report": ["templates/*"],
    },
)
