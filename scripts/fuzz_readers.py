"""Fuzzes the readers of model files with atheris, which is not a dependency: `pip install atheris`.

    python scripts/fuzz_readers.py FOLDER --seeds small/*.onnx graph.pb saved_model/ -max_total_time=300

FOLDER keeps the corpus between runs. A case is a model's file, followed by those of `SIDE_FILES` that it has. Most
mutations change the parsed message, since protobuf rejects nearly every change of bytes. Some cases go on through
fusion to a written folder. Each fault that is not a refusal is saved once in FOLDER/faults, as a model to convert
and a traceback. Flags with one dash are libFuzzer's.
"""

import argparse
import faulthandler
import math
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import atheris
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, defs
from tensorboard.compat.proto.graph_pb2 import GraphDef

with atheris.instrument_imports(include=["converter"]):
    from converter import convert, frontend
    from converter.errors import ScopeFuseError
    from converter.frontend import limits, wire
    from converter.frontend.onnx import contrib
    from converter.frontend.tensorflow import importer, protos, registry, tracer  # noqa: F401  (to be instrumented)
    from converter.graph import budget
    from converter.lowering.registry import built_in

    built_in()

SEPARATOR = b"<next file>"
SIDE_FILES = ("variables/variables.index", "variables/variables.data-00000-of-00001", "weights.data")
MOST_CPU_SECONDS, MOST_BYTES = 8, 4 << 30
LIBFUZZER_FLAGS = (
    "-rss_limit_mb=0",
    "-keep_seed=1",
    "-mutate_depth=2",
    "-entropic_scale_per_exec_time=1",
    "-max_len=40000",
    "-len_control=0",
)
INTEGERS = (*range(-3, 9), 10, 11, 16, 17, 22, 65, 255, 1 << 20, (1 << 31) - 1, 1 << 40, (1 << 63) - 1, -(1 << 63))
FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 1e-30, 1e30, math.inf, math.nan)
OPS = {
    "op_type": sorted({schema.name for schema in defs.get_all_schemas()} | {name for _, name in contrib.CONTRIB}),
    "op": sorted({*registry.IMPORTERS, *tracer.HANDLERS}),
}


def fields(message: Message) -> Iterator[tuple[Any, Any]]:
    """Each field that is set, at any depth, with the message that holds it."""
    for field, contents in message.ListFields():
        yield message, field
        if field.message_type:
            items = contents.values() if hasattr(contents, "keys") else contents if field.is_repeated else [contents]
            for item in items:
                yield from fields(item) if isinstance(item, Message) else ()


def scalar(old: Any, field: Any, everything: list[tuple[Any, Any]], rng: random.Random) -> Any:
    if field.name in OPS:
        return rng.choice(OPS[field.name])
    if isinstance(old, str):
        texts = [getattr(message, other.name) for message, other in everything if other.type == other.TYPE_STRING]
        return rng.choice([text if isinstance(text, str) else rng.choice(text) for text in texts] + ["", f"{old}:1"])
    if isinstance(old, bytes):
        # Shapes, axes and indices are stored as raw bytes.
        width = rng.choice([4, 8])
        at = rng.randrange(len(old) // width or 1) * width
        return old[:at] + rng.choice(INTEGERS).to_bytes(8, "little", signed=True)[:width] + old[at + width :]
    if isinstance(old, float):
        return rng.choice(FLOATS)
    return not old if isinstance(old, bool) else rng.choice([old - 1, old + 1, rng.choice(INTEGERS)])


def mutate_field(root: Message, rng: random.Random) -> None:
    everything = list(fields(root))
    # A changed name mostly leaves an input dangling, which shows nothing new.
    weights = [1 if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) else 6 for _, field in everything]
    ((message, field),) = rng.choices(everything, weights)
    if rng.random() < 0.1:
        field = rng.choice(message.DESCRIPTOR.fields)
    old, dice = getattr(message, field.name), rng.random()
    if hasattr(old, "keys"):
        old.pop(rng.choice(sorted(old)))
    elif field.is_repeated and (dice < 0.5 or field.message_type):
        old.pop(rng.randrange(len(old))) if rng.random() < 0.5 else old.append(rng.choice(old))
    elif field.is_repeated:
        at = rng.randrange(len(old))
        old[at] = scalar(old[at], field, everything, rng)
    elif field.message_type:
        others = [other for other, _ in everything if type(other) is type(old)]
        old.ParseFromString(rng.choice([*others, type(old)()]).SerializeToString())
    else:
        setattr(message, field.name, scalar(old, field, everything, rng))


def mutate(case: bytes, most_bytes: int, seed: int) -> bytes:
    rng, (model, *others) = random.Random(seed), case.split(SEPARATOR)
    kind = protos.SavedModel if model.startswith(b"\x08\x01") else ModelProto if model[:1] == b"\x08" else GraphDef
    if rng.random() < 0.85:
        try:
            message = kind.FromString(model)
            mutate_field(message, rng)
            return SEPARATOR.join([message.SerializeToString(), *others])[:most_bytes]
        except (DecodeError, ValueError, IndexError, TypeError):
            pass  # It is text, or the field cannot take that change.
    return atheris.Mutate(case, most_bytes)


def pack(seed: Path) -> bytes:
    model = seed / "saved_model.pb" if seed.is_dir() else seed
    sides = [file.read_bytes() if (file := model.parent / name).is_file() else b"" for name in SIDE_FILES]
    return SEPARATOR.join([model.read_bytes(), *sides] if any(sides) else [model.read_bytes()])


def run(case: bytes, folder: Path, faults: Path) -> None:
    for name, contents in zip(("model.pb", *SIDE_FILES), case.split(SEPARATOR) + [b""] * 3, strict=False):
        (folder / name).write_bytes(contents)
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    try:
        if (lot := zlib.crc32(case) % 8) < 3:
            convert(folder / "model.pb", folder.parent / "output", emit="onnx" if lot == 2 else "hlir", check=False)
        else:
            frontend.load(folder / "model.pb")
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(error, ScopeFuseError) or error.exit_status not in (2, 3):
            last = [frame for frame in traceback.extract_tb(error.__traceback__) if "converter" in frame.filename][-1]
            # One line reports a wrong shape for every op, and names that op first.
            op_type = re.split(r"[^A-Za-z]", str(error))[0] if isinstance(error, ScopeFuseError) else ""
            saved = faults / f"{type(error).__name__}-{Path(last.filename).stem}-{last.name}{op_type}"
            if not saved.exists():
                shutil.copytree(folder, saved)
                (saved / "traceback.txt").write_text(traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=Path, nargs="*", default=[])
    arguments, flags = parser.parse_known_args()
    (corpus := arguments.folder / "corpus").mkdir(parents=True, exist_ok=True)
    for case in map(pack, arguments.seeds):
        (corpus / f"{zlib.crc32(case):08x}").write_bytes(case)
    # Small inputs then reach the code that leaves tensors in their file.
    wire.SMALLEST_LEFT_IN_FILE = 48
    # And they reach the limits on what calls, loops and windows expand to, before they would be taken for a hang.
    limits.MOST_NODES, limits.MOST_TAPS, budget.MOST_RETRACED = 10_000, 1024, 1024
    faulthandler.enable()
    # A hang then raises KeyboardInterrupt, and a hoard MemoryError.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "model")).joinpath("variables").mkdir(parents=True)
        options = [sys.argv[0], str(corpus), f"-artifact_prefix={arguments.folder}/", *LIBFUZZER_FLAGS, *flags]
        atheris.Setup(options, lambda case: run(case, folder, arguments.folder / "faults"), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
