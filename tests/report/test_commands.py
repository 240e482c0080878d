import inspect
import shlex

import pytest

from converter import convert
from converter.accuracy import CheckResult, Verdict
from converter.accuracy.results import Blame, Fault, Localisation
from converter.pipeline import Settings
from converter.report.advice import next_steps
from converter.report.invocation import Invocation
from tests.report.reading import paste


def test_every_setting_is_read_back_from_its_flag(monkeypatch):
    settings = Settings.of(
        input_shapes={"a:0": [1, None, (2, 8)], "it's": []},
        in_nodes="n:0;m 1",
        out_nodes="$out",
        freeze="rate",
        signature="serve",
        enable="silu",
        disable="gelu,mish",
        exclude_scopes=["*/a[0]", "-b"],
        contrib_ops=True,
    )
    others = {"emit": "onnx", "check": False, "kernels": False, "seed": 3, "atol": 0.0, "rtol": 1e-7}
    received = {}

    def record(model, **arguments):
        received.update(arguments, model=model)
        raise SystemExit(0)

    monkeypatch.setattr("converter.pipeline.convert", record)
    assert paste(Invocation("-my model.onnx", "out", settings.as_json() | others).command()).status == 0
    assert {name: received[name] for name in others} == others and received["model"] == "./-my model.onnx"
    assert Settings.of(**{name: received[name] for name in settings.as_json()}) == settings
    # A new argument of `convert` must reach the command too.
    elsewhere = {"model", "output", "html", "inputs", "expect", "step_options"}
    assert inspect.signature(convert).parameters.keys() <= {*settings.as_json(), *others, *elsewhere}


def test_what_only_check_takes_makes_a_second_command():
    run = Invocation("m", "out", {"disable": ["gelu"], "inputs": ["a.npz"], "arch": "iree-cpu", "seed": 1})
    assert run.command().split(" && ") == [
        "convert-model convert m -o out --disable gelu --inputs a.npz --no-check",
        "convert-model check m out --inputs a.npz --seed 1 --arch iree-cpu --html",
    ]


def test_objects_from_python_are_left_out_and_named():
    run = Invocation("m", "out", {"plugins": ["a.py", print], "inputs": {"x": [1]}, "expect": None})
    assert run.command() == "convert-model convert m -o out --plugin a.py --html"
    assert run.omissions() == ["--plugin", "--inputs"]


def unfusing(scope, name, *more):
    return [{"exclude_scopes": scope}, {"disable": name}, *more]


@pytest.mark.parametrize(
    ("remedies", "flags"),
    [
        (
            [unfusing("/a", "mine"), unfusing("/b", "mine")],
            [
                "--emit onnx --contrib-ops --enable mine --exclude-scope /a --exclude-scope /b",
                "--emit onnx --contrib-ops --disable mine",
            ],
        ),
        (
            [unfusing("/a", "gelu", {"emit": "hlir"}), [{"emit": "hlir"}]],
            ["--enable mine --exclude-scope /a", "--enable mine"],
        ),
        ([[{}]], ["--emit onnx --contrib-ops --enable mine"]),
        ([unfusing("/a", "gelu"), []], []),
    ],
)
def test_each_advised_command_deals_with_all_faults(remedies, flags):
    faults = [Fault("/", "", "", Blame.PASS, "", "", remedies=choices) for choices in remedies]
    arguments = {"emit": "onnx", "contrib_ops": True, "enable": ["mine"]}
    run = Invocation("m", "out", arguments, only_checks=True, format_options=["contrib_ops"])
    steps = next_steps(CheckResult(Verdict.FAILED, localisation=Localisation(faults)), run)
    assert [shlex.split(step["command"]) for step in steps] == [
        f"convert-model convert m -o out {each} --html".split() for each in flags
    ]
