"""Batches for a model of Transformers, guessed from its config and the names of its arguments."""

import inspect

import torch

from small_models import TOKENS
from special_inputs import INPUTS

_SEQUENCES = ("flattened_patches", "spectrogram", "mel_spectrogram", "latents", "inputs")
_MASKS = (
    "input_features_mask",
    "feature_attention_mask",
    "attention_mask",
    "mask",
)


def _setting(config, *names, default=None):
    parts = [getattr(config, f"{p}_config", None) for p in ("vision", "audio", "encoder", "text")]
    found = (getattr(part, name, None) for part in [config, *parts] for name in names)
    return next((value for value in found if value), default)


def padding(length, side):
    mask = torch.ones(2, length, dtype=torch.long)
    if side:
        mask[1, : length // 3] = 0
    return mask.flip(1) if side == "right" else mask


def _choices(model):
    """For each argument, the shapes that models take it in."""
    config, first = model.config, _first_width(model)
    size = _setting(config, "image_size", default=64)
    sides = (size, size) if isinstance(size, int) else tuple(size)[-2:]
    channels = _setting(config, "num_channels", "in_channels", default=3)
    frames = _setting(config, "num_frames", default=2)
    bins = _setting(config, "num_mel_bins", "feature_size", "input_feat_per_channel", default=80)
    steps = 2 * _setting(config, "max_source_positions", default=32)
    width = _setting(config, "hidden_size", "d_model", default=64)
    context = _setting(config, "context_length", default=64)
    videos = [(2, frames, channels, *sides), (2, channels, frames, *sides)]
    sequences = [(2, 64, first), (2, first, 64), (2, 64, first + 2)]
    sounds = [(2, 64, bins), (2, bins, steps), (2, 64, 160), (2, bins, 200), (2, 1, 64, bins)]
    return dict.fromkeys(_SEQUENCES, sequences) | {
        "pixel_values": [(2, channels, *sides), *videos, (2, channels, 256, 256), (2, 729, first)],
        "pixel_values_videos": videos,
        "input_values": [(2, 3840), (2, 1, 3840), (2, _setting(config, "max_length"), bins)],
        "input_features": sounds + sequences,
        "past_values": [(2, context, _setting(config, "num_input_channels", default=1)), (2, 64)],
        "image": [(2, channels, *sides)],
        "inputs_embeds": [(2, TOKENS, width)],
        "hidden_states": [(2, TOKENS, width), *sequences, (2, channels, *sides), (2, 64, bins)],
    }


def _first_width(model):
    """What the first layer takes, which is most often what the model takes."""
    widths = (getattr(m, "in_features", getattr(m, "in_channels", 0)) for m in model.modules())
    return next(filter(None, widths), 64)


def _companions(config, side):
    """Arguments that a model is given if it has them."""
    width = _setting(config, "hidden_size", default=64)
    return {
        "decoder_input_ids": torch.randint(3, 25, (2, 7)),
        "qformer_input_ids": torch.randint(3, 25, (2, 5)),
        "bbox": torch.randint(50, (2, TOKENS, 4)).sort(2).values,
        "num_patches": TOKENS // 2,
        "task_inputs": torch.randint(25, (2, _setting(config, "task_seq_len", default=1))),
        "visual_feats": torch.randn(2, 5, _setting(config, "visual_feat_dim", default=1)),
        "visual_pos": torch.randn(2, 5, 4),
        "patch_embeds": torch.randn(2, TOKENS, width),
    }


def _patches(model, names):
    """Two images as one list of patches, for the towers that take a grid."""
    config, grid = model.config, torch.tensor([[1, 4, 4], [1, 4, 8]])
    size, frames = (
        _setting(config, "patch_size"),
        _setting(config, "temporal_patch_size", default=1),
    )
    if not isinstance(size, int):
        return []
    if "target_sizes" in names:
        return [{"pixel_values": torch.randn(1, 3, size, 48 * size), "target_sizes": grid[:, 1:]}]
    shapes = [(48, 3 * frames * size**2), (48, _first_width(model)), (48, 3, size, size)]
    shapes += [(1, 48, 3, size, size), (48, frames, size, size, 3), (48, 3 * size**2)]
    return [
        {next(iter(names)): torch.randn(shape), name: grid}
        for name in names.keys() & {"grid_thw", "image_grid_thw"}
        if "input_ids" not in names
        for shape in shapes
    ]


def _padded(other, names, side):
    """`other` with each mask that might suit it, and with none."""
    (x,) = other.values()
    masks = [name for name in _MASKS if name in names]
    if masks and x.ndim < 4:
        yield from (other | {masks[0]: padding(x.shape[axis], side).bool()} for axis in (1, -1))
    yield other


def batches(model, side):
    """Yields guesses, in the same order for each `side` of padding: "left", "right" or None."""
    torch.manual_seed(1)
    config, names = model.config, inspect.signature(model.forward).parameters
    text = {"input_ids": torch.randint(3, 25, (2, TOKENS)), "attention_mask": padding(TOKENS, side)}
    if config.model_type in INPUTS:
        special = INPUTS[config.model_type](config, text)
        yield {name: x for name, x in special.items() if name in names}
        return
    common = {name: x for name, x in _companions(config, side).items() if name in names}
    if {"decoder_input_ids", "decoder_attention_mask"} <= names.keys():
        common["decoder_attention_mask"] = padding(7, side)
    others = [
        {name: torch.randn(shape)}
        for name, shapes in _choices(model).items()
        for shape in shapes
        if name in names and all(isinstance(size, int) for size in shape)
    ]
    guesses = [text | other for other in [{}, *others]] if "input_ids" in names else []
    if len(others) > 1 and guesses:  # Text, an image and a sound.
        guesses.append(text | {name: x for other in others[::-1] for name, x in other.items()})
    guesses += _patches(model, names)
    guesses += [guess for other in others for guess in _padded(other, names, side)]
    yield from (guess | common for guess in guesses or [{}])
