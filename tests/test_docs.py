"""The manual's links and generated pages, and on stand-in data its code and each release's."""

import contextlib
import dataclasses
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

import slimtrain
from docs import generate
from examples import make_shapes
from slimtrain import (
    datasets,
    flags,
    layers,
    learning,
    nets,
    optimizers,
    tasks,
    train_image_classifier,
)
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.recipes import RecipeFlags
from slimtrain.nets import registry
from slimtrain.nets.hub.repository import Repository
from slimtrain.tasks import registry as task_registry
from tests import manual, tiny
from tests.export.support import write_checkpoint
from tests.manual import PAGES
from tests.support import REFERENCE, ROOT, words
from tests.tasks.classification.weights import save_net

README = ROOT / "README.md"
PROGRAMS = generate.programs()
WITH_CODE = manual.distinct([*PAGES, *manual.RELEASED_PAGES])
# The other pages train larger nets, and are run by `make test-all`.
QUICK = ("README.md", "BUILD.md", "data.md", "predict.md", "report.md")
# These need a download, a cluster, or files that nothing here resembles.
ONLY_PARSED = (
    r"download_and_convert_data (?!.*--output_dir)|launch|runs/resnet\b|mars-small128|ILSVRC"
)
# The changelog's upgrade step, for a released page that scores the images which it trained on.
UPGRADES = {"26ce7b4-training.md": {"slimtrain.eval_image_classifier": ["--trained_images=score"]}}
# Each trainer gets those of these flags that it has.
CUT_DOWN = {
    "max_number_of_steps": 2,
    "recalibrate_batch_norm": False,
    "train_image_size": 32,
    "train_crop_size": "33,33",
    "seed": 0,
}


@pytest.mark.parametrize("page", PAGES, ids=manual.title)
def test_links_lead_somewhere(page):
    for path, fragment in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not fragment or fragment in manual.anchors(target), f"{path}#{fragment}"


def test_the_readme_lists_every_page():
    text = README.read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []


def test_the_generated_pages_are_current(tmp_path):
    # In a process of its own, where no test has registered a net.
    subprocess.run(
        [sys.executable, "-m", "docs.generate", tmp_path], cwd=ROOT, check=True, capture_output=True
    )
    for name in generate.PAGES:
        assert (ROOT / "docs" / name).read_text() == (tmp_path / name).read_text(), "run make docs"


@pytest.mark.parametrize("page", WITH_CODE, ids=manual.title)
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
    shutil.copytree(photos / "validation", folder / "more_photos")
    tiny.write_photos(folder / "flowers", colours=tiny.COLOURS | {"a": (0,) * 3, "b": (255,) * 3})
    tiny.write_photos(folder / "digits", colours={str(n): (25 * n,) * 3 for n in range(10)})
    for name in ("rose.jpg", "street.jpg", "new_photo.jpg"):
        shutil.copy(photos / "train" / "red" / "0.png", folder / name)
    posters = sorted(shutil.copytree(photos / "train", folder / "posters").glob("*/*.png"))
    rows = (f"{x.parent.name}/{x.name},{x.parent.name};old,{x.stem}.5" for x in posters)
    (folder / "posters" / "labels.csv").write_text("\n".join(["file,genres,rating", *rows]))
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
    for seed, split in enumerate(("train", "test")):
        images = np.random.default_rng(seed).integers(0, 256, (32, 32, 32, 3), np.uint8)
        np.savez(folder / f"{split}.npz", images=images, labels=np.arange(32) % 2)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@contextlib.contextmanager
def as_in_a_new_process():
    """There is no network, and `--pretrained` leads to the stand-ins."""
    specs = dict(registry._SPECS)
    for name, spec in specs.items():
        if spec.published:
            local = dataclasses.replace(spec.published, url=f"published/{name}")
            specs[name] = dataclasses.replace(spec, published=local)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_SPECS", specs)
        patch.setattr(datasets.registry, "_REGISTERED", {})
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it needs a network"))
        patch.setattr(task_registry, "_REGISTERED", {})
        patch.setattr(registry, "_HUB_MODELS", {})
        patch.setattr(Repository, "path_of", lambda _, x: str(REFERENCE / "hub" / "dinov2" / x))
        yield patch


def run_python(argv):
    is_module = argv[0] == "-m"
    with as_in_a_new_process() as patch:
        patch.setattr(sys, "argv", cut_down(argv[1:] if is_module else argv))
        try:
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, shlex.join(argv)


def runnable(page):
    found = [argv for program, *argv in manual.commands(page) if program == "python"]
    return [argv for argv in found if not re.search(ONLY_PARSED, shlex.join(argv))]


def scripts(page):
    """Returns the Python blocks that begin with a file's name, by that name."""
    blocks = manual.blocks(page, "python")
    return {named[1]: code for code in blocks if (named := re.match(r"# (\w+\.py)\n", code))}


def still_to_run(page):
    """Returns the commands that earlier pages of its name lack, and those that they build on."""

    def with_scripts(page, argv):
        return argv, [code for name, code in scripts(page).items() if name in shlex.join(argv)]

    earlier = [other for other in WITH_CODE[: WITH_CODE.index(page)] if other.name == page.name]
    done = [with_scripts(other, argv) for other in earlier for argv in runnable(other)]
    kept = []
    for argv in reversed(runnable(page)):
        written = re.findall(r"--(?:train|eval|output)_\w*(?:dir|file)=(\S+)", " ".join(argv))
        is_needed = any(path in " ".join(later) for path in written for later in kept)
        if is_needed or with_scripts(page, argv) not in done:
            kept.insert(0, argv)
    return kept


def cut_down(argv):
    """Shortens a command that trains. A script of the manual's that does so is a task."""
    if not any(word.startswith(("--train_dir=", "--train_logdir=")) for word in argv):
        return argv
    known = PROGRAMS.get(argv[0], RecipeFlags).declarations()
    limits = {name: value for name, value in CUT_DOWN.items() if name in known}
    if any(word.startswith("--eval_every_n_steps=") for word in argv):
        limits["eval_every_n_steps"] = 2
    return [word for word in argv if not word.startswith("--num_epochs=")] + words(limits)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in WITH_CODE
        if still_to_run(page) and page != README
    ],
    ids=manual.title,
)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
def test_commands_run_in_their_order(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    for name, code in scripts(page).items():
        Path(name).write_text(code)
    for argv in still_to_run(page):
        run_python(argv + UPGRADES.get(manual.title(page), {}).get(argv[1], []))


def test_the_readme_runs_as_it_is_written_with_its_download(stand_ins, tmp_path):
    work = shutil.copytree(stand_ins, tmp_path / "work")
    for argv in runnable(README):
        said = subprocess.check_output([sys.executable, *argv], cwd=work, text=True)
    assert said.splitlines()[1].split()[-1] == "red"
    assert "hf://facebook/dinov2-small" in (work / "runs" / "a" / "report.html").read_text()


def whole_scripts(name):
    pages = (page for page in reversed(WITH_CODE) if page.name == name)
    return list({tuple(manual.blocks(page, "python")): page for page in pages}.values())


def run_block(code, names):
    """From a file, in which AutoGraph finds the source."""
    (script := Path(f"block_{zlib.crc32(code.encode())}.py").resolve()).write_text(code)
    exec(compile(code, script, "exec"), names)


@pytest.mark.parametrize(
    ("page", "written"),
    [
        *((page, "runs/second/model.ckpt-3.index") for page in whole_scripts("library.md")),
        *((page, "model.tflite") for page in whole_scripts("tasks.md")),
    ],
    ids=lambda value: manual.title(value) if isinstance(value, Path) else "",
)
def test_a_page_that_is_a_script_runs(page, written, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    run_block("\n".join(manual.blocks(page, "python")), {})
    assert Path(written).exists()


@pytest.fixture(scope="module")
def surroundings(stand_ins, tmp_path_factory):
    """The files and the names that the manual's shorter pieces of code take for granted."""
    folder = shutil.copytree(stand_ins, tmp_path_factory.mktemp("pieces") / "work")
    for name in ("a.jpg", "b.png"):
        shutil.copy(folder / "rose.jpg", folder / name)
    shutil.copytree(folder / "runs" / "flowers", folder / "runs" / "q")
    shutil.copy(REFERENCE / "legacy" / "one_row.pb", folder / "frozen.pb")
    (folder / "old_net.py").write_text(manual.blocks(ROOT / "docs" / "legacy.md", "python")[0])
    trained = folder / "runs" / "flowers"
    tasks.export(checkpoint_path=trained, format="saved_model", output_file=folder / "flower_model")
    tasks.export(checkpoint_path=trained, format="onnx", output_file=folder / "flowers.onnx")

    def resnet_like(s, x, num_classes):
        x = layers.spatial_mean(layers.conv(s / "conv1", x, 2, 3, 8), keepdims=False)
        return layers.dense(s / "logits", x, num_classes, activation=None)

    with as_in_a_new_process():
        nets.register("resnet_like", resnet_like, scope="resnet_v1_50", image_size=224)
        model = nets.build("resnet_like", 3)
    write_checkpoint(folder / "resnet", model)
    with tarfile.open(folder / "resnet_v1_50_2016_08_28.tar.gz", "w:gz") as archive:
        archive.add(folder / "resnet", ".")
    step = learning.create_train_step(
        model,
        lambda batch: tf.reduce_mean(model(batch["image"], training=True)[0] ** 2),
        [learning.Update(optimizers.GradientDescent(0.0))],
    )
    # Code that trains to step 1000 then has one step to take.
    step.global_step.assign(999)
    images = np.zeros((1, 224, 224, 3), np.float32)
    names = {name: getattr(slimtrain, name) for name in ("checkpoints", "learning", "nets")}
    names |= {"slimtrain": slimtrain, "tf": tf, "Path": Path, "model": model, "step": step}
    names |= {"images": images[:, :160, :160], "some_images": images, "batches_of_images": [images]}
    names |= {"crops": images.astype(np.uint8), "folder": "written", "mine": resnet_like}
    return folder, names | {"url": "https://localhost/mine.tar.gz"}


PIECES = {
    code: manual.title(page)
    for page in reversed(WITH_CODE)
    if page.name not in ("BUILD.md", "cookbook.md", "library.md", "tasks.md")
    for code in manual.blocks(page, "python")
    if not re.search(ONLY_PARSED, code) and not code.startswith("# old_net.py")
}


@pytest.mark.parametrize("code", PIECES, ids=PIECES.get)
def test_a_piece_of_code_runs(code, surroundings):
    folder, names = surroundings
    with contextlib.chdir(folder), as_in_a_new_process():
        run_block(code, dict(names))


def test_the_cluster_examples_hold_valid_flags():
    *_, job = yaml.safe_load_all((ROOT / "examples" / "kubernetes.yaml").read_text())
    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    options = flags.parse(ClassifierTraining, [re.sub(r"\$\(\w+\)", "3", a) for a in arguments])
    assert len(options.worker_hosts) == job["spec"]["completions"]
    script = (ROOT / "examples" / "slurm.sbatch").read_text().replace("\\\n", "")
    assert flags.parse(ClassifierTraining, shlex.split(script, comments=True)[4:]).sync_replicas
