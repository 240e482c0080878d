"""The arguments and flags that several commands share. Their values go to `pipeline.Settings.of` as they are."""

from pathlib import Path
from typing import Annotated, TypedDict

from typer import Argument, Option

ModelArgument = Annotated[
    str, Argument(metavar="MODEL", help="A .onnx or .pb file, a SavedModel, a folder, or hf://OWNER/REPO/FILE.")
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="FILE_OR_MODULE", help="Load what a plugin registers. May be repeated."),
]
Enable = Annotated[
    list[str] | None,
    Option("--enable", "--enable_scope_fusion_passes", metavar="PASS,...", help="Switch on passes that are off."),
]
Disable = Annotated[list[str] | None, Option("--disable", metavar="PASS,...", help="Switch off passes.")]
Inputs = Annotated[
    list[Path] | None,
    Option("--inputs", metavar="FILE.npz", help="Inputs for the check, one file a sample. Default: generated."),
]
Expect = Annotated[
    list[Path] | None,
    Option("--expect", metavar="FILE.npz", help="Recorded outputs to check against, one file for each of --inputs."),
]
Atol = Annotated[float | None, Option("--atol", help="Absolute tolerance. Default: follows the model's types.")]
Rtol = Annotated[float | None, Option("--rtol", help="Relative tolerance. Default: follows the model's types.")]
Seed = Annotated[int, Option("--seed", help="Seed of the generated inputs.")]
InputShapes = Annotated[
    list[str] | None,
    Option(
        "--input-shape",
        "--input_shape",
        metavar='"a:1,3;b:1~8,-1"',
        help="Pin sizes, bound them (MIN~MAX), or leave them open (-1).",
    ),
]
Signature = Annotated[str | None, Option(metavar="KEY", help="The signature of a SavedModel.")]
Freeze = Annotated[
    list[str] | None, Option(metavar="NAME[=VALUE]", help="Make an input constant. Default value: from --inputs.")
]


class ModelFlags(TypedDict):
    """How to load and fuse a model. A command that takes `**settings` gets these flags."""

    input_shapes: InputShapes
    in_nodes: Annotated[
        list[str] | None, Option(metavar='"n:0;m:1"', help="Cut the model: these tensors become inputs.")
    ]
    out_nodes: Annotated[
        list[str] | None,
        Option("--out-nodes", "--out_nodes", metavar='"n:0;m:1"', help="Cut the model: these become its outputs."),
    ]
    signature: Signature
    plugins: Plugins
    enable: Enable
    disable: Disable
    exclude_scopes: Annotated[
        list[str] | None, Option("--exclude-scope", metavar="GLOB", help="Leave these scopes unfused. May be repeated.")
    ]
