"""Each kind of download, against a server or a proxy on loopback that fails in each way."""

import http.server
import os
import re
import threading
import time

import huggingface_hub
import pytest
import tensorflow_datasets as tfds
from huggingface_hub import constants
from tensorflow_datasets.core.download import downloader

from slimtrain import (
    check_data,
    download_and_convert_data,
    export_inference_graph,
    inspect_checkpoint,
)
from slimtrain.storage import downloads
from tests.support import refusal

LENGTH = 1000
PAGE = b"<html>Sign in to this network</html>"
# For each fault, what the message may say of it.
FAULTS = {
    "cut": "it was cut off",
    "stalled": "it timed out",
    "hung up": "disconnected|closed connection",
    "503": "503",
    "407": "the proxy failed.*407.*HTTPS_PROXY",
    "tunnel": "the proxy failed.*407.*HTTPS_PROXY",
    "page": "not a checkpoint|is no file of MNIST|proxy settings|[Cc]hecksum",
    "page for the file": "not a checkpoint|is no file of MNIST|cut off|[Cc]hecksum",
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        """Only the hub's client asks, and it is answered as by a hub while the fault lets it."""
        if self.server.fault not in ("cut", "stalled", "page for the file"):
            return self.do_GET()
        return self.answer(200, LENGTH, b"", {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40})

    def do_GET(self):
        fault = self.server.fault
        if fault in ("cut", "stalled"):
            self.answer(200, LENGTH, b"")
            if fault == "stalled":
                self.rfile.read()  # Until the client gives up.
        elif fault != "hung up":
            self.answer(int(fault) if fault.isdigit() else 200, len(PAGE), PAGE)

    def do_CONNECT(self):
        self.answer(407, 0, b"")

    def answer(self, status, length, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url(fault, tmp_path, monkeypatch):
    """The server's address. For a tunnel, it is also the proxy. No client waits to try again."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, address = fault, f"127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(time, "sleep", lambda _: None)
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05 if fault == "stalled" else 60)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"{'https' if fault == 'tunnel' else 'http'}://{address}"
        huggingface_hub.close_session()
        server.shutdown()
        thread.join()


class Remote(tfds.core.GeneratorBasedBuilder):
    VERSION, url_infos = tfds.core.Version("1.0.0"), None

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["a"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(dl_manager.download(*self.url_infos))}

    def _generate_examples(self, path):
        yield 0, {"image": path, "label": 0}


def hub_command(url, folder, patch):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    patch.setattr(constants, "ENDPOINT", url)
    patch.setattr(constants, "HF_HUB_CACHE", str(folder))
    patch.setattr(constants, "HF_HUB_OFFLINE", False)
    patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", downloads.TIMEOUT_SECONDS)
    huggingface_hub.close_session()  # The next one reads the proxy anew.
    return export_inference_graph, {"model_name": "hf://some/model", "output_file": folder / "x.pb"}


def checkpoint_command(url, folder, patch):
    return inspect_checkpoint, {"checkpoint_path": f"{url}/net.tar.gz"}


def dataset_command(url, folder, patch):
    flags = {"dataset_name": "mnist", "data_url": url, "dataset_dir": folder}
    return download_and_convert_data, flags


def tfds_command(url, folder, patch):
    expected = tfds.download.checksums.UrlInfo(tfds.core.utils.Size(LENGTH), "0" * 64, None)
    patch.setattr(Remote, "url_infos", {f"{url}/images.zip": expected})
    patch.setattr(downloader, "MAX_RETRIES", 1)
    return check_data, {"dataset_name": "tfds:remote", "dataset_dir": folder}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "command", [hub_command, checkpoint_command, dataset_command, tfds_command]
)
def test_a_failed_download_gets_its_cause_and_a_cure(
    command, fault, url, tmp_path, monkeypatch, capfd
):
    message = refusal(*command(url, tmp_path, monkeypatch), capfd)
    assert re.search(FAULTS[fault], message), message
    assert re.search(r"\b(Check|Try|Give|Name) ", message) and len(message) < 700


@pytest.mark.parametrize("fault", ["cut"])
def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(
    url, tmp_path, monkeypatch, capfd
):
    (tmp_path / "models--some--model").touch()
    message = refusal(*hub_command(url, tmp_path, monkeypatch), capfd)
    assert str(tmp_path) in message and "free space" in message
