"""Speaks a sentence to a WAV file, with a voice from https://huggingface.co/rhasspy/piper-voices.

    python speak.py en_US-ljspeech-medium.onnx "Braze compiles once." speech.wav

The voice's .onnx.json must lie beside it. The program espeak-ng turns the text into phonemes; with
--ipa, the text is those already.
"""

import argparse
import json
import subprocess
import unicodedata
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import braze


def phonemes_of(text: str, language: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    try:
        clauses = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        raise SystemExit("install espeak-ng, or give phonemes with --ipa") from None
    return ", ".join(clauses.stdout.strip().splitlines()) + "."


def ids_of(phonemes: str, table: dict[str, list[int]]) -> NDArray[np.int64]:
    """A voice was trained with a mark at each end, and a blank after each phoneme."""
    known = [each for each in unicodedata.normalize("NFD", phonemes) if each in table]
    ids = [number for each in ["^", *known] for number in table[each] + table["_"]]
    return np.array([ids + table["$"]], np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", type=Path)
    parser.add_argument("text")
    parser.add_argument("wav")
    parser.add_argument("--ipa", action="store_true")
    arguments = parser.parse_args()

    config = json.loads(Path(f"{arguments.voice}.json").read_text(encoding="utf-8"))
    text = arguments.text
    phonemes = text if arguments.ipa else phonemes_of(text, config["espeak"]["voice"])
    ids = ids_of(phonemes, config["phoneme_id_map"])
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {
        "input": ids,
        "input_lengths": np.array([ids.shape[1]], np.int64),
        "scales": np.array(scales, np.float32),
    }
    if config["num_speakers"] > 1:
        inputs["sid"] = np.zeros(1, np.int64)

    samples = braze.load(arguments.voice).run(inputs)["output"].numpy().ravel()

    rate = config["audio"]["sample_rate"]
    with wave.open(arguments.wav, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    print(f"{len(samples) / rate:.2f} seconds in {arguments.wav}")


if __name__ == "__main__":
    main()
