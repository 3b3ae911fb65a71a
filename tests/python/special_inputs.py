"""The batches that model_inputs.py cannot guess. Each is made from a config and a batch of text."""

import torch
from torch import ones, randint, randn

from small_models import TOKENS


def _image(config, *leading):
    size = config.vision_config.image_size
    return randn(*leading, 3, size, size)


def _states(width):
    return randn(2, TOKENS, width)


def _series(config, text):
    past = config.context_length + max(config.lags_sequence)
    return {
        "past_values": randn(2, past),
        "past_time_features": randn(2, past, config.num_time_features),
        "past_observed_mask": ones(2, past),
        "future_values": randn(2, config.prediction_length),
        "future_time_features": randn(2, config.prediction_length, config.num_time_features),
    }


def _queried(config, text, *frames):
    count = config.num_query_tokens * max([1, *frames])
    return {
        "input_ids": torch.cat([torch.full((2, count), 300), text["input_ids"]], 1),
        "attention_mask": torch.cat([ones(2, count).long(), text["attention_mask"]], 1),
        "qformer_input_ids": text["input_ids"],
        "pixel_values": _image(config, 2, *frames),
    }


def _q_former(config, text):
    queries = {"query_embeds": _states(config.hidden_size), "input_ids": None}
    return text | queries | {"encoder_hidden_states": _states(config.encoder_hidden_size)}


def _speech(config, text):
    return {
        "input_features": randn(config.num_mel_bins, 100),
        "feature_lens": torch.tensor([60, 40]),
    }


def _dia(config, text):
    return text | {
        "input_ids": randint(25, (2, TOKENS, config.num_channels)),
        "encoder_hidden_states": _states(config.cross_hidden_size),
    }


def _kosmos(config, text):
    places = (torch.arange(TOKENS + config.latent_query_num) >= TOKENS).expand(2, -1)
    tail = ones(2, config.latent_query_num).long()
    longer = {name: torch.cat([x, tail], 1) for name, x in text.items()}
    return longer | {"pixel_values": _image(config, 2), "image_embeds_position_mask": places}


def _naflex(config, text):
    size = getattr(config, "vision_config", config).patch_size
    return text | {
        "pixel_values": _states(3 * size**2),
        "pixel_attention_mask": text["attention_mask"],
        "spatial_shapes": torch.tensor([[3, 4], [2, 4]]),
    }


_GROUPS = {
    "siglip2 siglip2_vision_model": _naflex,
    "timesfm": lambda c, text: {
        "past_values": randn(2, TOKENS * c.patch_length),
        "past_values_padding": 1 - text["attention_mask"].repeat_interleave(c.patch_length, 1),
        "freq": ones(2, 1).long(),
    },
    "video_llama_3_vision": lambda c, text: {
        "pixel_values": randn(32, 3 * c.patch_size**2),
        "grid_thw": torch.tensor([[1, 4, 4]] * 2),
        "merge_sizes": ones(2).long(),
    },
    "molmo2_adapter molmo3_adapter": lambda c, text: {
        "image_features": randn(2, TOKENS, 2 * c.hidden_size),
        "pooled_patches_idx": (text["input_ids"] * text["attention_mask"] - 1)
        .clamp(max=11)
        .view(6, 4),
    },
    "seggpt": lambda c, text: {
        name: randn(2, 3, c.image_size[0] // 2, c.image_size[1])
        for name in ("pixel_values", "prompt_pixel_values", "prompt_masks")
    },
    "autoformer informer time_series_transformer": _series,
    "blip-2 instructblip": _queried,
    "instructblipvideo": lambda c, text: _queried(c, text, 4),
    "blip_2_qformer instructblip_qformer instructblipvideo_qformer": _q_former,
    "decision_transformer": lambda c, text: {
        "states": _states(c.state_dim),
        "actions": _states(c.act_dim),
        "returns_to_go": _states(1),
        "timesteps": text["input_ids"],
        "attention_mask": text["attention_mask"],
    },
    "dia": lambda c, text: text | {"decoder_input_ids": randint(25, (2, 7, 9))},
    "dia_decoder": _dia,
    "gemma4_vision": lambda c, text: {
        "pixel_values": randn(2, 36, 3 * c.patch_size**2),
        "pixel_position_ids": torch.cartesian_prod(*[torch.arange(6)] * 2).expand(2, -1, -1),
    },
    "idefics": lambda c, text: (
        text
        | {
            "pixel_values": _image(c, 2, 1),
            "image_attention_mask": text["attention_mask"][..., None],
        }
    ),
    "idefics2_perceiver": lambda c, text: text | {"context": _states(c.hidden_size)},
    "kosmos-2": _kosmos,
    "mllama_vision_model": lambda c, text: {
        "pixel_values": randn(2, 1, 4, 3, c.image_size, c.image_size),
        "aspect_ratio_ids": ones(2, 1).long(),
        "aspect_ratio_mask": text["attention_mask"][:, None, ::3],
    },
    "moshi_depth": lambda c, text: {
        "input_ids": text["input_ids"][:, :4],
        "last_hidden_state": randn(2, 4, c.input_size),
    },
    "muse_glimmer_assistant": lambda c, text: {
        "noise_embeds": _states(c.hidden_size),
        "context_hidden_states": _states(c.hidden_size * len(c.target_layer_ids)),
        "attention_mask": text["attention_mask"].repeat(1, 2),
    },
    "qwen2_5_omni_audio_encoder qwen3_omni_moe_audio_encoder": _speech,
}
INPUTS = {name: make for names, make in _GROUPS.items() for name in names.split()}
