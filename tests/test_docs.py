"""The manual: its links, its generated pages, and its commands on stand-in data."""

import dataclasses
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import yaml

from docs import generate
from examples import make_shapes
from slimtrain import datasets, flags, nets, train_image_classifier
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.recipes import RecipeFlags
from slimtrain.nets import registry
from tests import manual, tiny
from tests.export.support import write_checkpoint
from tests.manual import PAGES
from tests.programs.weights import save_net
from tests.support import ROOT, words

PROGRAMS = generate.programs()
# The other pages train larger nets, and are run by `make test-all`.
QUICK = ("README.md", "BUILD.md", "data.md", "predict.md", "report.md")
# These need a download, a cluster, or files that nothing here resembles.
ONLY_PARSED = r"download_and_convert_data (?!.*--output_dir)|launch|mars-small128|ILSVRC"
# Each trainer gets those of these flags that it has.
CUT_DOWN = {
    "max_number_of_steps": 2,
    "recalibrate_batch_norm": False,
    "train_image_size": 32,
    "train_crop_size": "33,33",
    "seed": 0,
}


def by_name(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_links_lead_somewhere(page):
    for path, fragment in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not fragment or fragment in manual.anchors(target), f"{path}#{fragment}"


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []


def test_the_generated_pages_are_current(tmp_path):
    # In a process of its own, where no test has registered a net.
    subprocess.run([sys.executable, generate.__file__, tmp_path], check=True, capture_output=True)
    for name in ("flags.md", "zoo.md"):
        assert (ROOT / "docs" / name).read_text() == (tmp_path / name).read_text(), "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_commands_parse(page):
    for program, *argv in manual.commands(page):
        if program == "make":
            assert f"\n{argv[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "python" and argv[1:] and argv[1].startswith("slimtrain."):
            options = flags.parse(PROGRAMS[argv[1]], argv[2:])
            if argv[1] == "slimtrain.launch":
                flags.parse(PROGRAMS[f"slimtrain.{options.arguments[0]}"], options.arguments[1:])


@pytest.fixture(scope="module")
def stand_ins(tiny_flags, photos, tmp_path_factory):
    """A folder with something small under each name that the manual gives to data or weights."""
    folder = tmp_path_factory.mktemp("stand_ins")
    shutil.copytree(photos / "train", folder / "photos")
    tiny.write_photos(folder / "flowers", colours=tiny.COLOURS | {"a": (0,) * 3, "b": (255,) * 3})
    tiny.write_photos(folder / "digits", colours={str(n): (25 * n,) * 3 for n in range(10)})
    for name in ("rose.jpg", "street.jpg", "new_photo.jpg"):
        shutil.copy(photos / "train" / "red" / "0.png", folder / name)
    for name in ("streets", "camvid"):
        (make_shapes.write(folder / name, 8, 2, (33, 33)) / "labels.txt").unlink()
    save_net(folder / "mobilenet_v1_0.25_128.ckpt", "mobilenet_v1_025", 1001)
    (folder / "published").mkdir()
    for name in ("mobilenet_v1", "mobilenet_v2"):
        save_net(folder / "published" / name, name)
    deeplab = nets.build_segmentation("mobilenet_v2", 21, crop_size=None, depth_multiplier=0.5)
    write_checkpoint(folder / "deeplabv3_mnv2_dm05_pascal", deeplab)
    run = {"dataset_dir": folder / "flowers", "train_dir": folder / "runs" / "flowers"}
    train_image_classifier.main(words(tiny_flags | run))
    images = np.random.default_rng(0).integers(0, 256, (32, 32, 32, 3), np.uint8)
    for split in ("train", "test"):
        np.savez(folder / f"{split}.npz", images=images, labels=np.arange(32) % 2)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


def run_python(argv):
    """Runs as in a new process, with no network: `--pretrained` leads to the stand-ins."""
    specs = dict(registry._SPECS)
    for name, spec in specs.items():
        if spec.published:
            local = dataclasses.replace(spec.published, url=f"published/{name}")
            specs[name] = dataclasses.replace(spec, published=local)
    is_module = argv[0] == "-m"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_SPECS", specs)
        patch.setattr(datasets.registry, "_REGISTERED", {})
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it needs a network"))
        patch.setattr(sys, "argv", cut_down(argv[1:] if is_module else argv))
        try:
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, shlex.join(argv)


def runnable(page):
    found = [argv for program, *argv in manual.commands(page) if program == "python"]
    return [argv for argv in found if not re.search(ONLY_PARSED, shlex.join(argv))]


def cut_down(argv):
    """Shortens a command that trains. A script of the manual's that does so is a recipe."""
    if not any(word.startswith(("--train_dir=", "--train_logdir=")) for word in argv):
        return argv
    known = PROGRAMS.get(argv[0], RecipeFlags).declarations()
    limits = {name: value for name, value in CUT_DOWN.items() if name in known}
    return [word for word in argv if not word.startswith("--num_epochs=")] + words(limits)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in PAGES
        if runnable(page)
    ],
    ids=by_name,
)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
def test_commands_run_in_their_order(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    for block in manual.blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / "work" / named[1]).write_text(block)
    for argv in runnable(page):
        run_python(argv)


def test_the_library_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "script.py"
    script.write_text("\n".join(manual.blocks(ROOT / "docs" / "library.md", "python")))
    exec(compile(script.read_text(), script, "exec"), {})
    assert (tmp_path / "runs" / "second" / "model.ckpt-3.index").exists()


def test_the_cluster_examples_hold_valid_flags():
    *_, job = yaml.safe_load_all((ROOT / "examples" / "kubernetes.yaml").read_text())
    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    options = flags.parse(ClassifierTraining, [re.sub(r"\$\(\w+\)", "3", a) for a in arguments])
    assert len(options.worker_hosts) == job["spec"]["completions"]
    script = (ROOT / "examples" / "slurm.sbatch").read_text().replace("\\\n", "")
    assert flags.parse(ClassifierTraining, shlex.split(script, comments=True)[3:]).sync_replicas
