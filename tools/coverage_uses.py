"""How programs use the models that model_coverage.py checks.

A use takes a function that runs one of the model's files, and a batch size. It feeds results back
as a real program would, so each engine goes on from its own tokens, cache and state.
"""

from collections.abc import Callable

import numpy as np
import zoo
from coverage_files import MASK_RCNN_FIELDS, MASK_RCNN_PICTURES, YOLO_SIDE
from detectors import Tensors

Run = Callable[[str, Tensors], Tensors]  # from a file's name and inputs to all outputs

MODEL = "model.onnx"
GENERATED_TOKENS = 20

GPT2_LAYERS, GPT2_HEADS, HEAD_WIDTH, GPT2_PADDING = 6, 12, 64, 50256
GPT2_PROMPTS = (
    (464, 2068, 7586, 21831, 18045, 625, 262),  # The quick brown fox jumps over the
    (7454, 2402, 257, 640),  # Once upon a time
    (464, 3139, 286, 4881, 318),  # The capital of France is
)

WHISPER_LAYERS, WHISPER_HEADS, WHISPER_BANDS, WHISPER_FRAMES = 4, 6, 80, 3000
WHISPER_PROMPT = (50258, 50259, 50359, 50363)  # start, English, transcribe, no timestamps
WHISPER_FIRST_SPECIAL = 50257

VAD_CHUNKS, VAD_WIDTH = 100, 128
VOWELS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480))  # formants


def babble(rate: int, length: int, speaker: int) -> np.ndarray:
    """Synthetic syllables with pauses: harmonics of a falling pitch, shaped by gliding formants."""
    random = np.random.default_rng(speaker)
    sound = random.normal(0, 1e-3, length)
    start = int(rate * random.uniform(0.2, 0.5))
    while start < length:
        phase = np.linspace(0, 1, int(rate * random.uniform(0.15, 0.35)))[:, None]
        pitch = random.uniform(110, 170) * (1.1 - 0.25 * phase)
        harmonics = pitch * np.arange(1, 21)
        first, last = random.choice(VOWELS, 2)
        formants = (first + (last - first) * phase).T[:, :, None]
        gains = (1 / (1 + ((harmonics - formants) / 90) ** 2)).sum(0) * pitch / harmonics
        waves = gains * np.sin(2 * np.pi * np.cumsum(harmonics, 0) / rate)
        syllable = 0.5 * waves.sum(1) * np.sqrt(np.sin(np.pi * phase[:, 0]).clip(0))
        sound[start : start + len(syllable)] += syllable[: length - start]
        start += len(syllable) + int(rate * random.choice((0.02, 0.02, 0.05, 0.7)))
    return sound.astype(np.float32)


def spectrogram(speaker: int) -> np.ndarray:
    """Five seconds of babble and then silence, on the mel and loudness scales of Whisper."""
    frames = np.lib.stride_tricks.sliding_window_view(babble(16000, 80000, speaker), 400)[::160]
    power = np.abs(np.fft.rfft(frames * np.hanning(400))) ** 2
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(8000 / 700), WHISPER_BANDS))
    loudness = np.log10(power[:, np.rint(hertz / 40).astype(int)].T / 40 + 1e-10)
    loudness = np.pad(loudness, ((0, 0), (0, WHISPER_FRAMES - len(frames))), constant_values=-10)
    return (np.maximum(loudness, loudness.max() - 8) / 4 + 1).astype(np.float32)


def look_at_photographs(run: Run, batch: int) -> None:
    run(MODEL, {"pixel_values": zoo.photographs(batch, 0)["images"]})


def detect_in_photographs(run: Run, batch: int) -> None:
    """The last picture is narrower than the others, and padded."""
    pixels = zoo.photographs(batch, 0)["images"]
    pixels[-1, :, :, 160:] = 0
    mask = np.ones(pixels[:, 0].shape, np.int64)
    mask[-1, :, 160:] = 0
    run(MODEL, {"pixel_values": pixels, "pixel_mask": mask})


def embed_sentences(run: Run, batch: int) -> None:
    for tokens in 7, 64:
        run(MODEL, zoo.sentences(batch, tokens))


def cache_from(outputs: Tensors) -> Tensors:
    present = {name: x for name, x in outputs.items() if name.startswith("present.")}
    return {name.replace("present", "past_key_values"): x for name, x in present.items()}


def empty_cache(layers: int, heads: int, batch: int, *kinds: str) -> Tensors:
    nothing = np.zeros((batch, heads, 0, HEAD_WIDTH), np.float32)
    parts = [f"{kind}{part}" for kind in kinds for part in ("key", "value")]
    return {f"past_key_values.{i}.{part}": nothing for i in range(layers) for part in parts}


def generate_text(run: Run, batch: int) -> None:
    """Greedily, from prompts that are padded on the left."""
    prompts = GPT2_PROMPTS[:batch]
    longest = max(map(len, prompts))
    tokens = np.array([(GPT2_PADDING,) * (longest - len(prompt)) + prompt for prompt in prompts])
    mask = (tokens != GPT2_PADDING).astype(np.int64)
    cache = empty_cache(GPT2_LAYERS, GPT2_HEADS, batch, "")
    for _ in range(GENERATED_TOKENS):
        positions = (mask.cumsum(1) - 1).clip(0)[:, -tokens.shape[1] :]
        inputs = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        outputs = run(MODEL, inputs | cache)
        tokens, cache = outputs["logits"][:, -1:].argmax(2), cache_from(outputs)
        mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)


def transcribe(merged: bool, run: Run, batch: int) -> None:
    """With a decoder for the first token and one for the others, or with both behind an If."""
    features = np.stack([spectrogram(speaker) for speaker in range(batch)])
    sound = run("encoder_model.onnx", {"input_features": features})["last_hidden_state"]
    tokens = np.tile(WHISPER_PROMPT, (batch, 1))
    cache = empty_cache(WHISPER_LAYERS, WHISPER_HEADS, batch, "decoder.", "encoder.")
    for step in range(GENERATED_TOKENS):
        file = "decoder_with_past_model.onnx" if step else "decoder_model.onnx"
        inputs = {
            "input_ids": tokens,
            "encoder_hidden_states": sound,
            "use_cache_branch": np.array([step > 0]),
            "cache_position": np.arange(tokens.shape[1])
            + (step and step + len(WHISPER_PROMPT) - 1),
        }
        outputs = run("decoder_model_merged.onnx" if merged else file, inputs | cache)
        tokens = outputs["logits"][:, -1:, :WHISPER_FIRST_SPECIAL].argmax(2)
        fresh = cache_from(outputs)
        cache |= {name: x for name, x in fresh.items() if step == 0 or ".decoder." in name}


def vad_windows(rate: int, speaker: int) -> np.ndarray:
    """Chunks of 32 ms, each behind the last 4 ms of the one before."""
    chunk, context = rate * 32 // 1000, rate * 4 // 1000
    sound = np.pad(babble(rate, VAD_CHUNKS * chunk, speaker), (context, 0))
    return np.lib.stride_tricks.sliding_window_view(sound, context + chunk)[::chunk]


def detect_voice(file: str, rates: tuple[int, ...], run: Run, batch: int) -> None:
    for rate in rates:
        state = np.zeros((2, batch, VAD_WIDTH), np.float32)
        for window in np.stack([vad_windows(rate, speaker) for speaker in range(batch)], 1):
            state = run(file, {"input": window, "state": state, "sr": np.array(rate)})["stateN"]


def detect_voice_in_blocks(run: Run, _batch: int) -> None:
    state = dict.fromkeys("hc", np.zeros((1, 1, VAD_WIDTH), np.float32))
    for block in np.array_split(vad_windows(16000, 0).copy(), 3):
        outputs = run("silero_vad_16k_sequence.onnx", {"input": block} | state)
        state = {"h": outputs["hn"], "c": outputs["cn"]}


def segment_noise(run: Run, _batch: int) -> None:
    """At the sizes of the export, and at others."""
    random = np.random.default_rng(0)
    for sizes in MASK_RCNN_PICTURES, ((97, 120), (210, 160)):
        pictures = [random.random((3, *size), np.float32) for size in sizes]
        run(MODEL, {f"image{index}": picture for index, picture in enumerate(pictures)})


def detect_in_noise(run: Run, batch: int) -> None:
    run(MODEL, zoo.noise(YOLO_SIDE, batch, 0))


# ---- A detector's outputs as boxes, labels, scores and so on for each picture ----


def mask_rcnn_detections(outputs: Tensors) -> list[Tensors]:
    pictures = range(len(MASK_RCNN_PICTURES))
    return [{field: outputs[f"{field}{i}"] for field in MASK_RCNN_FIELDS} for i in pictures]


def ultralytics_detections(outputs: Tensors) -> list[Tensors]:
    return [
        {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].astype(np.int64)}
        for rows in outputs["output0"]
    ]
