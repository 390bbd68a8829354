"""Starting from other people's weights. The only server is one on loopback."""

import dataclasses
import functools
import http.server
import json
import re
import tarfile
import threading

import numpy as np
import pytest
import tensorflow as tf
import yaml

from slimtrain import eval_image_classifier, nets, predict, train_image_classifier
from slimtrain.nets import published, registry
from tests.checkpoints.support import save
from tests.support import REFERENCE, refusal, saved, words
from tests.tasks.classification.weights import JOB, save_net, shapes_of, weights_of

IMAGENET = REFERENCE / "datasets" / "imagenet"
STILL = {"max_number_of_steps": 1, "learning_rate": 0, "batch_size": 2}
STILL |= {"recalibrate_batch_norm": False}


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Publishes `tiny` with 1000 classes and no auxiliary head. No net keeps a public address."""
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    shapes = {v.checkpoint_name: tuple(v.shape) for v in nets.build("tiny", 1000).weights}
    weights, requests = weights_of(shapes), []
    save(tmp_path / "tiny.ckpt", weights)
    with tarfile.open(tmp_path / "tiny.tar.gz", "w:gz") as archive:
        for path in tmp_path.glob("tiny.ckpt*"):
            archive.add(path, path.name)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name in (n for n in nets.names() if n == "tiny" or nets.spec(n).published):
            row = nets.Published(
                f"http://127.0.0.1:{server.server_port}/{name}.tar.gz", 10, "lenet", 1
            )
            spec = dataclasses.replace(nets.spec(name), published=row)
            monkeypatch.setitem(registry._SPECS, name, spec)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield weights, requests
        server.shutdown()
        thread.join()


def train(folder, flags):
    train_image_classifier.main(words(STILL | {"train_dir": folder} | flags))
    return saved(folder), yaml.safe_load((folder / "run.yaml").read_text())["flags"]


def test_other_classes_get_a_new_head_and_the_rest_is_restored(zoo, tmp_path, photos):
    weights, requests = zoo
    flags = {"model_name": "tiny", "pretrained": True, "dataset_dir": photos}
    result, record = train(tmp_path / "run", flags)
    for name in ("Tiny/conv1/weights", "Tiny/sep2/pointwise_weights"):
        np.testing.assert_array_equal(result[name], weights[name])
    assert result["Tiny/Logits/biases"].shape == (3,)
    assert (record["train_image_size"], record["preprocessing_name"]) == (10, "lenet")
    assert record["labels_offset"] == 0

    tf.io.gfile.rmtree(str(tmp_path / "cache"))
    result, _ = train(tmp_path / "run", flags | {"max_number_of_steps": 2})
    assert (result["global_step"], requests) == (2, ["/tiny.tar.gz"])


def test_imagenet_keeps_the_head_and_gets_the_offset(zoo, tmp_path):
    flags = {"model_name": "tiny", "pretrained": True, "dataset_dir": IMAGENET}
    flags |= {"model_options": "aux_logits=true", "train_image_size": 12}
    result, record = train(tmp_path / "run", flags)
    np.testing.assert_array_equal(result["Tiny/Logits/weights"], zoo[0]["Tiny/Logits/weights"])
    assert (record["labels_offset"], record["train_image_size"]) == (1, 12)


def test_evaluation_and_prediction_share_one_download(zoo, tmp_path, photos, capfd):
    flags = {"model_name": "tiny", "pretrained": True}
    eval_image_classifier.main(words(flags | {"dataset_dir": IMAGENET, "eval_dir": tmp_path}))
    assert json.loads((tmp_path / "metrics.json").read_text())["examples"] > 0
    predict.main([*words(flags), str(photos / "train/red/0.png")])
    assert capfd.readouterr().err.count("tiny, 1,000 classes, 10 pixels, lenet preprocessing") == 2
    assert zoo[1] == ["/tiny.tar.gz"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_name": "resnet_v1_200"}, "nets that have: resnet_v1_50"),
        ({"model_name": "tiny", "checkpoint_path": "other"}, "Drop one"),
        ({"model_name": "mobilenet_v1_025"}, "the server answered 404"),
        ({}, "Add --model_name"),
    ],
)
def test_what_cannot_be_fetched_is_refused(zoo, flags, message, tmp_path, photos, capfd):
    flags = flags | {"pretrained": True, "dataset_dir": photos, "train_dir": tmp_path / "run"}
    assert message in refusal(train_image_classifier, flags, capfd)


def test_each_published_checkpoint_is_in_its_nets_row():
    assert all(nets.spec(name).published == row for name, row in published.PUBLISHED.items())


def test_no_checkpoint_comes_over_plain_http_or_from_a_closed_bucket():
    for row in published.PUBLISHED.values():
        assert re.fullmatch(r"https://[^#]+(#sha256=[0-9a-f]{64})?", row.url)
        assert "googleapis.com/mobilenet_v2/" not in row.url


def test_the_trainer_recognises_an_unnamed_net(tmp_path, photos):
    path = save_net(tmp_path / "net.ckpt", "lenet", scope="tower")
    flags = {"checkpoint_path": path, "checkpoint_exclude_scopes": "LeNet/fc4"}
    result, record = train(tmp_path / "run", flags | {"dataset_dir": photos})
    name = "LeNet/conv1/weights"
    np.testing.assert_array_equal(result[name], weights_of(shapes_of("lenet"))[name])
    assert (record["model_name"], record["use_grayscale"]) == ("lenet", True)

    _, again = train(
        tmp_path / "next", {"checkpoint_path": tmp_path / "run", "dataset_dir": photos}
    )
    assert (again["model_name"], again["use_grayscale"]) == ("lenet", True)


def test_the_trainer_says_which_net_a_checkpoint_is(tmp_path, photos, capfd):
    flags = {"dataset_dir": photos, "train_dir": tmp_path / "run", "model_name": "cifarnet"}
    other = refusal(train_image_classifier, flags | {"checkpoint_path": JOB / "train_dir"}, capfd)
    assert "It is of mobilenet_v1_025" in other
    path = save_net(tmp_path / "net.ckpt", "cifarnet", scope="tower")
    moved = refusal(train_image_classifier, flags | {"checkpoint_path": path}, capfd)
    assert "nearest: tower/CifarNet/conv1/weights" in moved
    assert "--checkpoint_scope=tower/CifarNet" in moved
