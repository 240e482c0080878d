"""A session against onnxruntime's, on requests of many shapes and on generation, and the time to a first answer.

    python scripts/benchmark_serving.py [--encoder MODEL.onnx ...] [--decoder MODEL.onnx ...] [--rounds N]

Encoders get 200 seeded requests of 1 to 8 sequences of 3 to 128 tokens. Decoders, as Optimum exports them with a cache,
get a prompt of 16 tokens and then 128 single ones. The two sessions take turns. A ratio is our time over onnxruntime's,
the median of the rounds after the first.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from measure import CONVERT_MODEL, measure

from converter import InferenceSession
from converter.runtime.npz import write_tensors

Feeds = dict[str, np.ndarray]
Work = Callable[[Any], Iterator[tuple[Feeds, np.ndarray]]]

# onnxruntime's workers spin for a while after a run, which would take cores from ours.
SETTLING_SECONDS = 0.5
FIRST_ANSWER = """
import sys, numpy, converter
converter.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


def text_inputs(session: Any, ids: np.ndarray, seen: int = 0) -> Feeds:
    positions = np.broadcast_to(seen + np.arange(ids.shape[1]), ids.shape).copy()
    mask = np.ones((len(ids), seen + ids.shape[1]), np.int64)
    known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0, "position_ids": positions}
    return {each.name: known[each.name] for each in session.get_inputs() if each.name in known}


def requests(session: Any) -> Iterator[tuple[Feeds, np.ndarray]]:
    random = np.random.default_rng(1)
    for batch, length in zip(random.geometric(0.45, 200).clip(1, 8), random.gamma(2.5, 10, 200), strict=True):
        feeds = text_inputs(session, random.integers(1000, 20_000, (batch, int(np.clip(length, 3, 128)))))
        yield feeds, session.run(None, feeds)[0][:, -1].copy()


def generation(session: Any) -> Iterator[tuple[Feeds, np.ndarray]]:
    tokens, seen = np.random.default_rng(1).integers(100, 2000, (1, 144)), 0
    pasts = {each.name: each.shape for each in session.get_inputs() if each.name.startswith("past_key_values")}
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    caches = [np.zeros((1, heads, 0, width), np.float32) for _, heads, _, width in pasts.values()]
    for stop in range(16, 145):
        feeds = text_inputs(session, tokens[:, seen:stop], seen) | dict(zip(pasts, caches, strict=True))
        (logits, *caches), seen = session.run(wanted, feeds), stop
        yield feeds, logits[:, -1].copy()


def timed(work: Work, session: Any) -> tuple[float, np.ndarray]:
    time.sleep(SETTLING_SECONDS)
    started = time.perf_counter()
    results = [result for _, result in work(session)]
    return time.perf_counter() - started, np.concatenate(results)


def row(model: Path, work: Work, rounds: int, scratch: Path) -> str:
    measure([CONVERT_MODEL, model, "-o", scratch / "out", "--no-check"])
    ours, theirs = InferenceSession(scratch / "out"), onnxruntime.InferenceSession(model)
    (cold, got), (_, wanted) = timed(work, ours), timed(work, theirs)
    pairs = [(timed(work, ours)[0], timed(work, theirs)[0]) for _ in range(rounds)]
    mine, other = (statistics.median(times) for times in zip(*pairs, strict=True))
    ours.program.save(scratch / "model.bin")
    write_tensors(scratch / "first.npz", next(work(theirs))[0])
    start = [sys.executable, "-c", FIRST_ANSWER, scratch / "model.bin", scratch / "first.npz"]
    cells = (
        model.parent.name if model.stem == "model" else model.stem,
        f"{mine:.2f} / {other:.2f}",
        f"{statistics.median(a / b for a, b in pairs):.2f}",
        f"{ours.compilations}",
        f"{cold:.1f}",
        f"{statistics.median(measure(start).seconds for _ in range(3)):.1f}",
        f"{np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.0e}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--encoder", type=Path, nargs="*", default=[])
    parser.add_argument("--decoder", type=Path, nargs="*", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print("| Model | A round, s | Ratio | Compilations | First round, s | First answer from a binary, s | Error |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for work, models in ((requests, given.encoder), (generation, given.decoder)):
        for model in models:
            with tempfile.TemporaryDirectory() as scratch:
                print(row(model, work, given.rounds, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
