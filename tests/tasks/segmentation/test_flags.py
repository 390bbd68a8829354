import pytest

from slimtrain import __main__, flags
from slimtrain.flags import segmentation
from slimtrain.flags.command_line import flag_values, help_text, with_config
from tests.support import reference, refusal

PROGRAMS = {
    "train": segmentation.SegmentationTraining,
    "eval": segmentation.SegmentationEvaluation,
    "vis": segmentation.SegmentationVisualization,
    "export_model": segmentation.SegmentationExport,
}
COMMANDS = [c for c in reference("flags/deeplab_commands.json") if c["script"] in PROGRAMS]


def parse(*argv):
    return with_config(flags.parse(PROGRAMS["train"], argv))


@pytest.mark.parametrize("script", PROGRAMS)
def test_every_flag_of_the_original_has_its_type_its_default_and_its_help(script):
    values, text = flag_values(PROGRAMS[script]), help_text(PROGRAMS[script], script)
    for name, expected in reference(f"flags/deeplab_{script}.json").items():
        flag, default = values[name], expected["default"]
        assert f"\n  --{name}" in text
        assert set(expected.get("choices", ())) <= set(flag.parser.rules.choices)
        if expected["type"] in ("bool", "int", "float"):
            assert flag.flag_type() == expected["type"]
        if expected.get("required"):
            assert not flag.default
        elif isinstance(default, list):
            assert flag.default == tuple(map(float, default))
        else:
            assert flag.default == default


@pytest.mark.parametrize("command", COMMANDS, ids=lambda c: f"{c['source']}:{c['script']}")
def test_the_originals_commands_parse(command):
    program = PROGRAMS[command["script"]]
    types = {k: v["type"] for k, v in reference(f"flags/deeplab_{command['script']}.json").items()}
    expected = {}
    for word in command["argv"]:
        name, has_value, text = word.removeprefix("--").partition("=")
        kind = types.get(name, "bool")
        if kind == "bool":
            expected[name] = not has_value or text in ("1", "true")
        elif kind.startswith("multi"):
            expected[name] = (*expected.get(name, ()), float(text))
        elif kind == "list":
            expected[name] = tuple(map(int, text.split(","))) if text else None
        else:
            expected[name] = float(text) if kind in ("int", "float") else text
    options = flags.parse(program, command["argv"])
    assert {program.spelling(n)[2:]: getattr(options, n) for n in options.origins} == expected


@pytest.mark.parametrize(
    ("argv", "name", "value"),
    [
        (["--train_crop_size=321", "--train_crop_size=481"], "crop_size", (321, 481)),
        (["--train_crop_size=321"], "crop_size", (321, 321)),
        (["--train_crop_size=9,9", "--train_crop_size=5,7"], "crop_size", (5, 7)),
        (["--atrous_rates=6,12", "--atrous_rates", "18"], "atrous_rates", (6, 12, 18)),
        (["--atrous_rates=6", "--atrous_rates="], "atrous_rates", None),
        (["--decoder_output_stride=8", "--decoder_output_stride=4"], "decoder_output_stride", (4,)),
        (["--train_logdir=a"], "train_dir", "a"),
        (["--train_dir=a"], "train_dir", "a"),
    ],
)
def test_older_and_newer_spellings_work(argv, name, value):
    assert getattr(parse(*argv), name) == value


def test_a_config_takes_lists_and_both_names(tmp_path):
    text = "atrous_rates: [6, 12]\ndecoder_output_stride: 4\nlog_steps: 3\ntrain_logdir: a\n"
    (tmp_path / "flags.yaml").write_text(text)
    options = parse(f"--config={tmp_path}/flags.yaml", "--train_dir=b")
    assert (options.atrous_rates, options.decoder_output_stride) == ((6, 12), (4,))
    assert (options.log_every_n_steps, options.train_dir) == (3, "b")


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["--train_crop_size=1,2,3"], "a height and a width"),
        (["--train_crop_size=1"] * 3, "a height and a width"),
        (["--train_crop_size=513x513"], "whole number"),
        (["--label_weights=-1"], "at least 0"),
        (["--log_steps=x"], "--log_steps=x"),
        (["--model_variant=xception65", "--train_logdir=x", "--dry_run"], "xception_65"),
        ([], "--train_logdir is empty"),
    ],
)
def test_a_wrong_flag_is_named(argv, said, capfd):
    assert said in refusal(__main__, ["train_segmentation", *argv], capfd)
