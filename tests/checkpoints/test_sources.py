"""Archives, frozen graphs and URLs. The only server is one on loopback."""

import errno
import hashlib
import http.server
import io
import os
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import nets
from slimtrain.checkpoints import open_checkpoint
from slimtrain.errors import UserError
from slimtrain.storage import archives, downloads
from tests.checkpoints.support import LEGACY, assert_holds

WEIGHTS = {
    "Net/conv/weights": np.arange(6, dtype=np.float32).reshape(1, 1, 3, 2),
    "Net/conv/BatchNorm/gamma": np.float32([1, 1]),
    "Net/conv/BatchNorm/beta": np.float32([0.5, -1]),
    "Net/conv/BatchNorm/moving_mean": np.float32([2, 3]),
    "Net/conv/BatchNorm/moving_variance": np.float32([4, 5]),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path / "cache"


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def members(layout, folder=""):
    return {folder + path.name: path.read_bytes() for path in (LEGACY / layout).iterdir()}


def tar(contents, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def graph(kind="frozen"):
    def variable(name):
        if kind == "unfrozen":
            return tf.raw_ops.VariableV2(shape=WEIGHTS[name].shape, dtype=tf.float32, name=name)
        constant = tf.constant(WEIGHTS[name], name=name)
        return constant if kind == "stripped" else tf.identity(constant, name=f"{name}/read")

    with tf.Graph().as_default() as built:
        kernel, *statistics = WEIGHTS
        x = tf.compat.v1.placeholder(tf.float32, [1, 4, 4, 3], "input")
        x = tf.nn.conv2d(x * 2.0, variable(kernel), 1, "SAME")
        if kind == "folded":
            x = tf.add(x, [1.0, 2.0], name="Net/Net/conv/BatchNorm/batchnorm/add_1")
        else:
            x, *_ = tf.compat.v1.nn.fused_batch_norm(
                x, *map(variable, statistics), is_training=False, name="Net/Net/conv/BatchNorm/Op"
            )
        if kind == "quantised":
            tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 6.0)
    return built.as_graph_def().SerializeToString()


def opened(folder, data):
    (folder / "file").write_bytes(data)
    return open_checkpoint(folder / "file")


@pytest.mark.parametrize("kind", ["frozen", "stripped", "archived"])
def test_a_frozen_graph_gives_its_variables_and_no_other_constants(tmp_path, kind):
    data = tar({"net/frozen.pb": graph()}) if kind == "archived" else graph(kind)
    checkpoint = opened(tmp_path, data)
    assert (checkpoint.format, checkpoint.global_step) == ("GraphDef", None)
    assert checkpoint.shapes == {name: value.shape for name, value in WEIGHTS.items()}
    np.testing.assert_equal(checkpoint.read(WEIGHTS), WEIGHTS)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("folded", "batch norm folded"), ("quantised", "is quantised"), ("unfrozen", "not frozen")],
)
def test_a_graph_without_the_trained_variables_is_refused(tmp_path, kind, message):
    with pytest.raises(UserError, match=message):
        opened(tmp_path, graph(kind))


def test_a_cut_off_graph_is_refused(tmp_path):
    with pytest.raises(UserError, match="cut off"):
        opened(tmp_path, graph()[:300])


@pytest.mark.parametrize("mode", ["w:gz", "w"])
@pytest.mark.parametrize(
    ("contents", "layout"),
    [
        (members("v1_single"), "v1_single"),
        (members("v2", "./") | {"./f.pb": b"", "./m.tflite": b"", "./._m-9999.index": b""}, "v2"),
        (members("stale_state", "v3/pristine/") | members("v2", "v3/ema/"), "stale_state"),
    ],
    ids=["v1", "v2 and exports", "pristine and ema"],
)
def test_the_zoos_kinds_of_archive_open_and_are_unpacked_once(tmp_path, contents, layout, mode):
    first = opened(tmp_path, tar(contents, mode))
    assert_holds(first, layout)
    inodes = {path: path.stat().st_ino for path in files_under(tmp_path)}
    assert open_checkpoint(tmp_path / "file").path == first.path
    assert {path: path.stat().st_ino for path in files_under(tmp_path)} == inodes


def test_a_replaced_archive_is_unpacked_again(tmp_path):
    for layout in ("v2", "v2_float16"):
        assert_holds(opened(tmp_path, tar(members(layout))), layout)


def test_an_archive_must_hold_one_checkpoint(tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        opened(tmp_path, tar({"README": b"text"}))
    with pytest.raises(UserError, match="holds 2 checkpoints") as caught:
        opened(tmp_path, tar(members("v2", "a/") | members("v1_single", "b/")))
    assert_holds(open_checkpoint(str(caught.value).splitlines()[-1].strip()), "v1_single")


@pytest.mark.parametrize("kind", ["parent", "absolute", "link"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, kind):
    escape = {
        "parent": {"../../../escaped": b"x"},
        "absolute": {str(tmp_path / "escaped"): b"x"},
        "link": {"door": str(tmp_path), "door/escaped": b"x"},
    }[kind]
    with pytest.raises(UserError, match="not safe to unpack"):
        opened(tmp_path, tar(members("v2") | escape))
    assert files_under(tmp_path) == [tmp_path / "file"]


@pytest.mark.parametrize("length", [2, 200, -4])
def test_a_cut_off_archive_leaves_nothing_in_the_cache(tmp_path, cache, length):
    with pytest.raises(UserError, match="cut off or corrupt"):
        opened(tmp_path, tar(members("v2"))[:length])
    assert files_under(cache) == []


@pytest.fixture
def server():
    """Answers each request with the next of its `replies`, which are raw HTTP."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.server.replies.pop(0))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}/my net.tar.gz?v=1"
        thread = threading.Thread(target=running.serve_forever, args=[0.01])
        thread.start()
        yield running
        running.shutdown()
        thread.join()


ARCHIVE = tar(members("v2"))


def reply(body, header=None, status="200 OK"):
    return (
        f"HTTP/1.1 {status}\r\n{header or f'Content-Length: {len(body)}'}\r\n\r\n".encode() + body
    )


@pytest.mark.parametrize("body", [ARCHIVE, members("v1_single")["net.ckpt"]], ids=["tar", "v1"])
def test_a_url_is_followed_and_downloaded_once(server, body):
    server.replies = [reply(b"", "Location: /moved", "302 Found"), reply(body), reply(b"unasked")]
    for _ in range(2):
        assert_holds(open_checkpoint(server.url), "v2")
    assert len(server.replies) == 1


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (reply(ARCHIVE)[:-9], "was cut off"),
        (reply(b"fff\r\n" + ARCHIVE[:99], "Transfer-Encoding: chunked"), "was cut off"),
        (reply(ARCHIVE[:-4], "Connection: close"), "cut off or corrupt"),
        (reply(b"<html>Sign in</html>"), "not a checkpoint"),
        (reply(b""), "not a checkpoint"),
        (reply(b"", status="404 Not Found"), "answered 404"),
        (b"", "cannot download"),
    ],
    ids=["short", "chunked", "no length", "web page", "empty", "404", "hung up"],
)
def test_a_bad_download_is_named_and_not_cached(server, cache, bad, message):
    server.replies = [bad, reply(ARCHIVE)]
    with pytest.raises(UserError, match=message) as caught:
        open_checkpoint(server.url)
    assert server.url in str(caught.value)
    assert files_under(cache) == []
    assert_holds(open_checkpoint(server.url), "v2")


def test_a_checksum_in_the_url_is_verified(server, cache):
    url = f"{server.url}#sha256={hashlib.sha256(ARCHIVE).hexdigest()}"
    with pytest.raises(UserError, match="64 hex digits"):
        open_checkpoint(url[:-1])
    server.replies = [reply(tar(members("v2_float16"))), reply(ARCHIVE), reply(ARCHIVE)]
    with pytest.raises(UserError, match="checksum is not"):
        open_checkpoint(url)
    assert files_under(cache) == []
    for _ in range(2):
        assert_holds(open_checkpoint(url), "v2")
    assert len(server.replies) == 1
    (copy,) = files_under(cache / "downloads")
    copy.write_bytes(b"changed in the cache")
    assert_holds(open_checkpoint(url), "v2")


def test_a_download_says_one_line_and_is_as_readable_as_any_file(server, tmp_path, capfd):
    server.replies = [reply(ARCHIVE)]
    path = downloads.download(server.url)
    assert capfd.readouterr().err == f"Downloading {server.url} to {os.path.dirname(path)}\n"
    (tmp_path / "any").touch()
    assert os.stat(path).st_mode == (tmp_path / "any").stat().st_mode


@pytest.mark.parametrize(
    "answer", [reply(b"", status="403 No"), reply(b"<p>")], ids=["403", "page"]
)
def test_a_urls_secrets_are_not_shown(server, capfd, answer):
    server.replies = [answer]
    with pytest.raises(UserError) as caught:
        open_checkpoint(server.url.replace("://", "://me:sesame@") + "&Signature=sesame-sesame")
    said = str(caught.value) + capfd.readouterr().err
    assert said.count(server.url) == 2
    assert "sesame" not in said


def test_no_other_user_can_read_what_is_unpacked_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("SLIMTRAIN_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert opened(tmp_path, ARCHIVE).path.startswith(str(tmp_path / "home/slimtrain"))
    assert (tmp_path / "home/slimtrain").stat().st_mode & 0o077 == 0


def test_published_weights_never_come_over_plain_http():
    urls = [row.url for name in nets.names() if (row := nets.spec(name).published)]
    assert len(urls) > 20
    assert [url for url in urls if not url.startswith("https://")] == []


def test_a_file_that_the_server_calls_encoded_is_saved_as_it_was_sent(server):
    server.replies = [reply(ARCHIVE, "Content-Encoding: gzip")]
    with open(downloads.download(server.url), "rb") as file:
        assert file.read() == ARCHIVE


@pytest.mark.parametrize(
    ("fault", "message"), [("no room", "does not fit"), ("full disk", "No space left")]
)
def test_a_download_is_kept_when_it_cannot_be_unpacked(server, monkeypatch, fault, message):
    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    server.replies = [reply(ARCHIVE), reply(b"unasked")]
    with monkeypatch.context() as patch:
        if fault == "no room":
            patch.setattr(archives, "SPARE_BYTES", 1 << 60)
        else:
            patch.setattr(tarfile, "copyfileobj", fill)
        with pytest.raises(UserError, match=message):
            open_checkpoint(server.url)
    assert_holds(open_checkpoint(server.url), "v2")


def test_an_archive_that_is_to_be_unpacked_by_hand_is_kept_and_named(server, cache):
    server.replies = [reply(tar(members("v2") | {"latest": "net.ckpt"}))]
    with pytest.raises(UserError, match="unpack it yourself") as caught:
        open_checkpoint(server.url)
    (copy,) = files_under(cache)
    assert str(copy) in str(caught.value)


def test_a_zip_with_a_password_is_to_be_unpacked_by_hand(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as archive:
        archive.writestr("1.png", b"x")
        archive.getinfo("1.png").flag_bits |= 1  # The mark of an encrypted member.
    with pytest.raises(UserError, match=r"has a password .* unpack it yourself"):
        archives.unpack(str(tmp_path / "locked.zip"))
