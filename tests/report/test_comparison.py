import shutil

import pytest

from slimtrain import compare, tasks
from tests import tiny
from tests.report.test_pages import cells
from tests.support import refusal


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tiny.write_photos(tmp_path_factory.mktemp("more"), (("train", 8), ("validation", 10)))


@pytest.fixture(scope="module")
def runs(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    short = {"max_number_of_steps": 2, "learning_rate": 0}
    for name, changes in (("first", {}), ("<again>", {"seed": 2}), ("short", short)):
        flags = {"dataset_dir": photos, "model_name": "tiny", "preprocessing_name": "lenet"}
        flags |= {"batch_size": 8, "optimizer": "momentum", "learning_rate": 0.1, "seed": 1}
        flags |= {"max_number_of_steps": 40} | changes
        tasks.train("classification", **flags, train_dir=folder / name)
    return folder


def test_a_repeat_is_no_different_and_a_short_run_is_worse(runs, show, capfd, monkeypatch):
    monkeypatch.chdir(runs)
    compare.main(["short", "first", "<again>", "--output_file=report.html"])
    ranking, flags = capfd.readouterr().out.split("\n\n")
    _, first, again, short = ranking.splitlines()
    assert first.split()[:2] == ["first", "1.0000"]
    assert "no different" in again
    assert "worse (p = " in short
    name, differing = flags.splitlines()[-2:]
    assert name.strip() == "short"
    assert set(differing.split()) == {"--learning_rate=0.0", "--max_number_of_steps=2", "--seed=1"}
    page = show(runs)
    assert [row[0] for row in cells(page, "#ranking tbody tr")] == ["first", "<again>", "short"]
    assert ["--seed", "1", "2", "1"] in cells(page, "#flags tbody tr")
    assert page.locator("#curves figure").first.locator("polyline").count() == 3
    wrong = round(30 * (1 - float(short.split()[1])))
    assert page.locator("#changes img").count() == page.locator("#changes .wrong").count() == wrong


def test_long_names_and_many_flags_fit_100_columns(runs, photos, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "experiments/flowers/2027-01/tiny_with_other_hyperparameters"
    flags = {"dataset_dir": photos, "model_name": "tiny", "preprocessing_name": "lenet"}
    changed = {"batch_size": 4, "optimizer": "adam", "learning_rate": 0.01, "seed": 3}
    changed |= {"max_number_of_steps": 2, "label_smoothing": 0.1, "weight_decay": 0.001}
    tasks.train("classification", **flags, **changed, train_dir=name)
    shutil.copytree(runs / "first", "first")
    capfd.readouterr()
    compare.main(["first", name])
    printed = capfd.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100
    assert {name, *(f"--{key}={value}" for key, value in changed.items())} <= set(printed.split())


def test_runs_that_were_scored_on_other_images_are_not_ranked(runs, photos, tmp_path, capfd):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "validation" / "red" / "0.png").unlink()
    other = shutil.copytree(runs / "first", tmp_path / "other")
    (other / "run.yaml").write_text(
        (other / "run.yaml").read_text().replace(str(photos), str(data))
    )
    command = [str(runs / "first"), str(other), f"--output_file={tmp_path}/page.html"]
    assert "on 30 images and" in refusal(compare, command, capfd)
    compare.main([*command, f"--dataset_dir={data}"])
    assert "no different (p = 1)" in capfd.readouterr().out
