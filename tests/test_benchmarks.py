"""The benchmarks' machinery, with contenders that do no work."""

import sys

import pytest

from benchmarks import compare, environments, races

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

IDLE = """
import time
print("flops 12", flush=True)
held = b"x" * 2**26
while True:
    print("step", flush=True)
    time.sleep(0.001)
"""


def test_a_race_has_a_ratio_for_each_round():
    command = [sys.executable, "-c", IDLE]
    with races.Runner(command) as ours, races.Runner(command) as theirs:
        assert len(races.race(ours, theirs, 3, 0.01).ratios) == 3
        assert ours.flops == 12
        assert 2**26 < ours.peak_bytes < 2**28


def test_a_ratio_says_how_many_times_as_fast_ours_is():
    assert races.spread(races.Race([1, 2, 1], [3, 4, 4]).ratios) == "3.00 (2.00 to 4.00)"


def test_a_contender_that_ends_shows_its_last_words():
    with pytest.raises(races.FailedError, match=r"status 1:\nno such net"):
        races.Runner([sys.executable, "-c", "raise SystemExit('no such net')"])


def test_a_peer_without_its_python_is_absent(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(environments, "HOME", tmp_path)
    peer = compare.Contender("Old", "tf1_slim", environments.Environment("old", (), "1.0"))
    assert compare.Case("deeplab", 1, 1, tmp_path).start(peer, "train") is None
    assert "put python1.0 on PATH" in capsys.readouterr().err


@pytest.fixture
def without_tcmalloc(monkeypatch):
    monkeypatch.setitem(compare.TCMALLOC, "LD_PRELOAD", "")
    monkeypatch.setattr(compare.photos, "write", lambda *_: None)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["compare", *arguments.split()])
        compare.main()

    return run


@pytest.mark.parametrize("arguments", ["", "--tables train --peers jax", "--tables job --peers"])
def test_no_peer_races_without_its_allocator(without_tcmalloc, arguments, capsys):
    with pytest.raises(SystemExit):
        without_tcmalloc(arguments)
    assert "apt install libtcmalloc-minimal4" in capsys.readouterr().err


def test_the_other_peers_need_no_allocator(without_tcmalloc, capsys):
    without_tcmalloc("--tables predict --nets deeplab --peers onnx litert")
    assert "| ONNX Runtime | LiteRT |" in capsys.readouterr().out
