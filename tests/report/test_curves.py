import json
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slimtrain.report import charts, history


def log(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def losses(pairs):
    return log(*({"step": step, "total_loss": loss} for step, loss in pairs))


def test_a_resumed_run_replaces_its_lost_steps_and_damage_is_passed_over():
    damage = b'{"step": 40, "total_l\0\0\xff\n[1]\n{"step": "x"}\n{"step": 20, "note": "a"}\n\n'
    data = losses([(10, 3), (20, 2), (30, 9)]) + damage + losses([(20, 1.5), (25, 1)]) + b'{"ste'
    assert history.parse(data)["total_loss"].tolist() == [[10, 3], [20, 1.5], [25, 1]]


def test_a_long_run_keeps_each_validation_and_its_end_in_few_points():
    lines = [{"step": step, "total_loss": 1 / step} for step in range(1, 100_001)]
    lines.insert(777, {"step": 777, "validation/Accuracy": 0.5})
    loss, validation = charts.training_charts(history.parse(log(*lines)), 777)
    assert (len(loss.lines[0].points), loss.lines[0].last) == (charts.MOST_POINTS, 1e-5)
    assert [text for _, text in loss.x_ticks] == ["0", "20k", "40k", "60k", "80k", "100k"]
    assert [x for x, _ in validation.lines[0].points] == [validation.mark]


def test_only_a_runs_own_checkpoints_get_its_curves(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(losses([(1, 2)]))
    assert history.beside(f"{tmp_path}/model.ckpt-1")
    assert history.beside(f"{tmp_path}/best/model.ckpt-1")
    assert not history.beside(f"{tmp_path}/inception_v3.ckpt")
    assert not history.beside(f"{tmp_path}/other/model.ckpt-1")


@given(
    values=st.lists(st.floats(width=32), min_size=1, max_size=9),
    name=st.sampled_from(["total_loss", "learning_rate", "validation/miou"]),
    scored=st.none() | st.integers(0, 10**9),
)
def test_any_values_stay_inside_the_drawing(values, name, scored):
    data = log(*({"step": step, name: value} for step, value in enumerate(values)))
    drawn, finite = (
        charts.training_charts(history.parse(data), scored),
        sum(map(math.isfinite, values)),
    )
    assert len(drawn) == bool(finite)
    for chart in drawn:
        x, y = np.transpose(chart.lines[0].points)
        assert (len(x), chart.not_finite) == (finite, len(values) - finite)
        assert charts.LEFT <= x.min() <= x.max() <= charts.RIGHT
        assert charts.TOP <= y.min() <= y.max() <= charts.BOTTOM
        assert 2 <= len({text for _, text in chart.y_ticks}) == len(chart.y_ticks) <= 7
