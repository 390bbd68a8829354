import contextlib
import shlex

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from docs import generate
from slimtrain import __main__, flags, limits, nets
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.command_line import flag_values, help_text, with_config
from slimtrain.flags.draft import Command
from slimtrain.storage import yaml_files
from tests.support import reference, refusal, words
from tests.tasks.classification.weights import JOB

PROGRAMS = {name.removeprefix("slimtrain."): cls for name, cls in generate.programs().items()}
COMMANDS = reference("flags/commands.json")


def parse(*argv):
    return with_config(flags.parse(ClassifierTraining, argv))


@pytest.mark.parametrize("name", sorted({command["program"] for command in COMMANDS}))
def test_every_flag_of_the_original_has_its_type_its_default_and_its_help(name):
    values, text = flag_values(PROGRAMS[name]), help_text(PROGRAMS[name], name)
    for flag, expected in reference(f"flags/{name}.json").items():
        assert {"type": values[flag].flag_type(), "default": values[flag].default} == expected
    assert all(f"\n  --{flag}" in text for flag in values)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda c: f"{c['source']}:{c['program']}")
def test_the_originals_commands_parse(command):
    options = flags.parse(PROGRAMS[command["program"]], words(command["flags"]))
    expected = {n: tuple(v.split(",")) if "scopes" in n else v for n, v in command["flags"].items()}
    assert Command.from_options(options).stated == expected
    original = reference(f"flags/{command['program']}.json")
    for d in options.declarations().values():
        if d.key in original.keys() - expected.keys():
            detected = d.rules.automatic
            assert getattr(options, d.field) == (None if detected else original[d.key]["default"])


@pytest.mark.parametrize("name", [name for name, cls in PROGRAMS.items() if cls.example])
def test_the_example_in_a_help_can_be_pasted(name):
    shown = help_text(PROGRAMS[name], name).split("For example:")[1].split("\n\n")[0]
    command, *argv = shlex.split(shown.replace("\\\n", ""))
    assert command == name
    assert len(flags.parse(PROGRAMS[name], argv).origins) == shown.count(" --")


def test_the_help_names_each_preprocessing():
    text = ClassifierTraining.declarations()["preprocessing_name"].rules.help
    assert all(nets.spec(name).preprocessing in text for name in nets.names())


def test_absls_spellings_work(tmp_path):
    (tmp_path / "flags.txt").write_text("--seed=4\n")
    spellings = ["--clone_on_cpu", "--norecalibrate_batch_norm", "--batch_size", "7", "-task=0"]
    options = parse(*spellings, "--use_grayscale=1", f"--flagfile={tmp_path}/flags.txt")
    assert (options.clone_on_cpu, options.recalibrate_batch_norm) == (True, False)
    assert (options.batch_size, options.use_grayscale, options.seed) == (7, True, 4)


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["--learning_rat=1"], "Is it --learning_rate?"),
        (["--lr=1"], "Is it --learning_rate?"),
        (["--max_steps=1"], "Is it --max_number_of_steps?"),
        (["--batch-size=1"], "Is it --batch_size?"),
        (["--model=lenet"], "Is it --model_name or --model_options?"),
        (["--batch_size=1.5"], "whole number"),
        (["--learning_rate=nan"], "give a number"),
        (["--learning_rate=0,1"], "give a number"),
        (["--optimizer=lion"], "one of adadelta"),
        ([f"--seed={2**63}"], "64 bits"),
        ([f"--flagfile={JOB}/eval_logits.npz"], "not text"),
        (["--clone_on_cpu", "False"], "'False' is not a flag"),
        (["--model_options=[1"], "name=value"),
        (["--batch_size"], "batch_size"),
    ],
)
def test_a_wrong_flag_is_named(argv, said, capfd):
    assert said in refusal(__main__, ["train_image_classifier", *argv], capfd)


def test_a_wrong_program_gets_the_nearest(capfd):
    assert "train_image_classifier" in refusal(__main__, ["train_classifier"], capfd)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_command_line_wins_over_the_config(encoding, tmp_path):
    text = "batch_size: 5\r\nlearning_rate: 1e-3\r\ntrain_dir: café\r\ntrainable_scopes: [a, b]\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    options = parse(f"--config={tmp_path}/c.yaml", "--batch_size=32")
    assert (options.batch_size, options.learning_rate, options.train_dir) == (32, 0.001, "café")
    assert options.trainable_scopes == ("a", "b")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("import_module: os", "only the command line"),
        ("batchsize: 1", "batch_size"),
        ("batch_size: true", "whole number"),
        ("batch_size:", "needs a value"),
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("seed: !!python/name:os.getpid", "line 1"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: " + "[" * 5000, "nested"),
        ("- seed", "no mapping"),
    ],
)
def test_a_wrong_config_is_refused(text, said, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=said):
        parse(f"--config={tmp_path}/c.yaml")


@given(
    folder=st.text(st.characters(exclude_categories=["Cs"])),
    rate=st.floats(0, 1e6),
    steps=st.none() | st.integers(0, 2**40),
    keep=st.floats(1e-9, 1),
)
def test_options_survive_their_record(folder, rate, steps, keep, tmp_path_factory):
    values = {"train_dir": folder, "learning_rate": rate, "max_number_of_steps": steps}
    options = parse(*words(values), f"--model_options=keep={keep},sizes=[1,2]")
    path = str(tmp_path_factory.getbasetemp() / "record.yaml")
    yaml_files.write(path, options.values())
    again = parse(f"--config={path}")
    assert {name: getattr(again, name) for name in values} == values
    assert again.model_options == {"keep": keep, "sizes": [1, 2]}


TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
AWKWARD = st.sampled_from(
    [*"{}[],=:-*&!", "1", "1e999", "9" * 400, "0x", "none", "a=", "2020-13-45", "[" * 2000, "\0"]
)
VALUES = st.lists(AWKWARD | TEXT, max_size=4).map("".join)
YAML_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats()
    | st.dates()
    | VALUES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
# A flag of each type.
KINDS = [
    *(("train_image_classifier", name) for name in ("model_options", "learning_rate", "seed")),
    *(("train_segmentation", name) for name in ("train_crop_size", "label_weights", "optimizer")),
    *(("predict", name) for name in ("use_grayscale", "import_module", "output_file")),
]


@pytest.mark.parametrize(("program", "name"), KINDS)
@given(texts=st.lists(VALUES, min_size=1, max_size=2), value=YAML_VALUES)
@example(texts=["a=" + "[" * 2000], value=10**400)
def test_any_value_has_the_flags_type_or_is_refused_by_name(program, name, texts, value):
    cls = PROGRAMS[program]
    (declaration,) = (d for d in cls.declarations().values() if d.key == name)
    for attempt in (
        lambda: flags.parse(cls, [f"--{name}={text}" for text in texts]),
        lambda: Command({name: value}).begin(flags.Draft(cls)).options,
    ):
        try:
            parsed = getattr(attempt(), declaration.field)
        except UserError as error:
            assert name in str(error)
        else:
            assert parsed is None or type(parsed) is declaration.kind


@given(st.lists(st.sampled_from(["-", "--", "--no", "=", "seed", "use_grayscale"]) | TEXT))
@example(["--", "flagfile", "=", "/no/such/file"])
@example(["--", "flagfile"])
@example(["--", "undefok", "=", "seed"])
def test_any_word_is_parsed_or_refused(pieces):
    with contextlib.suppress(UserError):
        options = parse("".join(pieces))
        assert options.origins.keys() <= ClassifierTraining.declarations().keys()


@given(data=st.data())
def test_a_flag_with_one_letter_missing_is_guessed(data):
    names = [name for name in flag_values(ClassifierTraining) if name[-1].isalpha()]
    name = data.draw(st.sampled_from(names))
    gap = data.draw(st.integers(0, len(name) - 1))
    assume(name[:gap] + name[gap + 1 :] not in names)
    with pytest.raises(UserError, match=f"Is it --{name}\\?"):
        parse(f"--{name[:gap]}{name[gap + 1 :]}=1")


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "batch_size": st.integers(1, limits.BATCH_SIZE),
        "learning_rate": st.floats(0, 10),
        "use_grayscale": st.booleans(),
        "train_dir": TEXT,
        "optimizer": st.sampled_from(["adam", "sgd", "rmsprop"]),
    },
)


@given(typed=SETTINGS, filed=SETTINGS)
def test_a_value_comes_from_the_command_line_then_the_config_then_the_default(
    typed, filed, tmp_path_factory
):
    path = str(tmp_path_factory.getbasetemp() / "settings.yaml")
    yaml_files.write(path, filed)
    options = parse(*words(typed), f"--config={path}")
    assert options.values() == ClassifierTraining().values() | filed | typed
    assert options.origins.keys() - {"arguments"} == {"config", *typed, *filed}


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("class_weights: [1, 2.5]", "class_weights", "1,2.5"),
        ("class_weights: {cat: 2, no: 0.5}", "class_weights", "cat=2,no=0.5"),
        ("max_number_of_steps: 1e4", "max_number_of_steps", 10000),
        ("train_dir: 2024-01-05", "train_dir", "2024-01-05"),
        ("train_dir: 007", "train_dir", "007"),
        ("use_grayscale: yes", "use_grayscale", True),
        ("seed:", "seed", None),
        ('model_options: model="3_4_23_3"', "model_options", {"model": "3_4_23_3"}),
        (
            "model_options: a=3_4,b=[1,2],c=false",
            "model_options",
            {"a": "3_4", "b": [1, 2], "c": False},
        ),
        ("model_options: {a: '101', b: 1e-3}", "model_options", {"a": "101", "b": 0.001}),
    ],
)
def test_a_config_means_what_a_command_line_would(line, field, value, tmp_path):
    (path := tmp_path / "flags.yaml").write_text(line)
    assert getattr(Command.from_keywords({"config": path}).peek(ClassifierTraining), field) == value


@pytest.mark.parametrize("order", [1, -1])
def test_the_layers_decide_whichever_source_comes_first(order):
    draft = flags.Draft(ClassifierTraining)
    sources = [
        (flags.Layer.PRESET, {"learning_rate": 3, "num_epochs": 2, "optimizer": "adamw"}),
        (flags.Layer.RUN, {"learning_rate": 1, "max_number_of_steps": 5}),
    ]
    for layer, values in sources[::order]:
        draft = draft.add(layer, values)
    fields = "learning_rate", "max_number_of_steps", "num_epochs", "optimizer"
    assert list(draft.options.pick(fields).values()) == [1, 5, None, "adamw"]
    with pytest.raises(UserError, match="unknown flag in the preset: 'lerning_rate'"):
        draft.add(flags.Layer.PRESET, {"lerning_rate": 1})
