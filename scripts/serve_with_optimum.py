"""Runs Optimum's own model classes on ScopeFuse's session, and compares them with the same on onnxruntime's.

    python scripts/serve_with_optimum.py [--encoder FOLDER] [--decoder FOLDER] [--whisper FOLDER --clip FILE.npy]

Each folder is written by `optimum-cli export onnx`. The clip holds samples at 16 kHz. It needs optimum-onnx, which is
not a dependency. Optimum binds its buffers to onnxruntime's native session as it builds a model, so ours goes in
afterwards.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction, ORTModelForSpeechSeq2Seq
from transformers import AutoProcessor, AutoTokenizer

from converter import InferenceSession

TEXTS = ["A short one.", "This sentence is rather longer than the one before it, and has a comma.", "Hello"]


def on_both(name: str, parts: list[Any], work: Callable[[], list[np.ndarray]]) -> bool:
    """`parts` are the objects that hold a session."""
    theirs = work()
    sessions: dict[Path, InferenceSession] = {}
    for part in parts:
        part.session = sessions[part.path] = sessions.get(part.path) or InferenceSession(part.path)
    pairs = zip(work(), theirs, strict=True)
    is_same = all(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-4) for a, b in pairs)
    compilations = sum(session.compilations for session in sessions.values())
    print(f"{name}: {'the same' if is_same else 'DIFFERENT'}, {compilations} compilations")
    return is_same


def embed(folder: Path) -> bool:
    model, tokenizer = ORTModelForFeatureExtraction.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    batches = [tokenizer(TEXTS[first:], padding=True, return_tensors="pt") for first in range(len(TEXTS))]
    return on_both("embeddings", [model], lambda: [model(**batch).last_hidden_state.numpy() for batch in batches])


def generate(folder: Path) -> bool:
    model, tokenizer = ORTModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer("The best way to learn a language is", return_tensors="pt")
    settings = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}

    def work() -> list[np.ndarray]:
        results = [model.generate(**prompt, **settings, num_beams=beams)[0].numpy() for beams in (1, 3)]
        print(repr(tokenizer.decode(results[0])))
        return results

    return on_both("greedy and beam search", [model], work)


def transcribe(folder: Path, clip: Path) -> bool:
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, use_merged=True)
    processor = AutoProcessor.from_pretrained(folder)
    features = processor(np.load(clip), sampling_rate=16_000, return_tensors="pt").input_features

    def work() -> list[np.ndarray]:
        tokens = model.generate(features, language="en", max_new_tokens=60)[0].numpy()
        print(repr(processor.decode(tokens)))
        return [tokens]

    return on_both("transcription", [model.encoder, model.decoder], work)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("--encoder", "--decoder", "--whisper", "--clip"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    if bool(given.whisper) != bool(given.clip) or not (given.encoder or given.decoder or given.whisper):
        parser.error("give --encoder, --decoder, or --whisper with --clip")
    results = [run(folder) for run, folder in ((embed, given.encoder), (generate, given.decoder)) if folder]
    results += [transcribe(given.whisper, given.clip)] if given.whisper else []
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
