"""A number that would exhaust the memory, or hang the start, is refused."""

import dataclasses

import pytest

from docs import generate
from slimtrain import flags, limits, nets
from slimtrain.errors import UserError
from slimtrain.nets.segmentation.model_options import ModelOptions
from slimtrain.preprocessing import deeplab

ABSURD = 10**10
# A new whole number needs a limit, or a place in one of these.
COUNTS_TIME = ("_step", "_steps", "_secs", "_patience", "_evaluations", "quantize_delay")
COSTS_NOTHING = {
    *("max_to_keep", "max_eval_examples", "max_num_batches", "num_examples", "top_k"),
    *("shrink_images_to", "image_cache_mib", "largest_side", "max_resize_value"),
    *("image_pooling_crop_size", "data_size", "verbosity", "seed"),
}
IS_HELD_TO_SOMETHING_ELSE = {
    *("task", "worker_replicas", "fold", "ignore_label", "mask_threshold"),
    *("output_stride", "decoder_output_stride", "group_norm_groups"),
}
SCALES = ("min_scale_factor", "max_scale_factor", "eval_scales", "inference_scales")


def sets_a_size(name):
    if name in ("gradient_accumulation_steps", *SCALES):
        return True
    return not (name.endswith(COUNTS_TIME) or name in COSTS_NOTHING | IS_HELD_TO_SOMETHING_ELSE)


@pytest.mark.parametrize("program", generate.programs().values(), ids=generate.programs())
def test_every_flag_that_sets_a_size_has_a_limit(program):
    for one in program.declarations().values():
        is_a_count = int in (one.kind, *one.items) and one.key not in limits.NET_OPTIONS
        if (is_a_count or one.key in SCALES) and sets_a_size(one.key):
            with pytest.raises(UserError, match="give at most"):
                flags.parse(program, [f"--{one.key}={ABSURD}"])


def sizes_among(defaults):
    counts = (name for name, x in defaults.items() if type(x) is int and sets_a_size(name))
    return {*counts, *(name for name in defaults if name in limits.NET_OPTIONS)}


def test_every_option_that_sets_the_size_of_a_net_has_a_limit():
    for spec in map(nets.spec, nets.names()):
        for option in sizes_among(spec.options) if getattr(spec, "is_built_in", False) else ():
            with pytest.raises(UserError, match=f"{option} is .* at most"):
                nets.build(spec.name, 3, **{option: ABSURD})
    for option in sizes_among(dataclasses.asdict(ModelOptions())):
        with pytest.raises(UserError, match=f"{option} is .* at most"):
            nets.build_segmentation("mobilenet_v2", 3, crop_size=None, **{option: ABSURD})


def test_a_list_of_units_has_a_limit():
    with pytest.raises(UserError, match="at most 256 units"):
        nets.resnet_act.units_of(f"3_4_{ABSURD}_3")


def test_the_scales_of_a_tiny_step_have_a_limit():
    options = {"crop_size": (9, 9), "pad_value": 0, "ignore_label": 255, "max_scale_factor": 2}
    with pytest.raises(UserError, match="more than 100,000 scales"):
        deeplab.preprocess(
            {"image": [[[0, 0, 0]]]},
            None,
            is_training=True,
            scale_factor_step_size=1e-12,
            **options,
        )
