"""A hint follows what the user meant, and there is none where nothing is near."""

import pytest

from slimtrain import __main__, errors
from tests.support import refusal


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("eval_image_classifier --train_image_size=96", "Is it --eval_image_size?"),
        ("train_image_classifier --image_size=96", "Is it --train_image_size?"),
        ("export_inference_graph --eval_image_size=96", "Is it --image_size?"),
        ("eval_segmentation --train_crop_size=9,9", "Is it --eval_crop_size"),
        ("eval_image_classifier --train_dir=run", "Is it --checkpoint_path?"),
        ("train_image_classifier --train_logdir=run", "Is it --train_dir?"),
        ("train_image_classifier --data_dir=photos", "Is it --dataset_dir?"),
        ("train_image_classifier --attention_module=se", "--attention_module. --help lists"),
        (
            "export_inference_graph --model_name=lenet --dataset_name=leaves --output_file=a.pb",
            "'leaves'. For data of your own, add --dataset_dir.",
        ),
    ],
)
def test_a_hint_follows_what_was_meant(command, hint, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hint in refusal(__main__, command.split(), capfd)


def test_a_name_that_is_near_none_gets_all_of_a_few_choices_and_none_of_many():
    assert str(errors.unknown("job", "boss", ["ps", "chief"])).endswith("The choices: chief, ps")
    assert str(errors.unknown("net", "yolo", [f"resnet_{n}" for n in range(50)])).endswith(
        "'yolo'."
    )
