"""Any architecture of Transformers, made small, with inputs that it takes."""

import copy
import dataclasses
import importlib
import inspect
import re

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from model_settings import SETTINGS

TOKENS, WIDTH, HEADS, VOCABULARY, WINDOW = 12, 64, 4, 320, 4
MOST_PARAMETERS = 45_000_000

# From the first that holds the architecture. Those that generate come first.
_MAPPINGS = ("FOR_SEQ_TO_SEQ_CAUSAL_LM_", "FOR_SPEECH_SEQ_2_SEQ_", "FOR_IMAGE_TEXT_TO_TEXT_")
_MAPPINGS += ("FOR_CAUSAL_LM_", "")

_DEPTH = r"(num|n)_\w*(layers?|blocks)|\w*(encoder|decoder)_layers|depth|layers"
_WIDTH = (
    r"\w*(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|emb_dim|d_model|model_dim"
    r"|projection_dim|output_dim|lora_rank)|n_embd|dim|d_embed|width|lru_width"
)
_INNER = (
    r"\w*(intermediate_size\w*|intermediate_dim|ffn_dim|ffn_hidden_size|mlp_dim|d_ff|d_inner)|dff"
)
_HEADS = r"\w*(attention_heads|num_heads|n_heads?)"
_SHARED_HEADS = r"\w*(key_value_heads|kv_heads)"
_ALWAYS = {
    _INNER: WIDTH,
    r"\w*(num|n)_(local_|routed_)?experts": 8,
    r"num_experts_per_tok\w*|moe_top_?k|top_k_experts|moe_k": 2,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers|num_mtp_layers": 0,
    r"sliding_window\w*|attention_(chunk_size|window\w*)|local_attention|index_topk": WINDOW,
    r"\w*vocab_size\w*": VOCABULARY,
    r"max_position_embeddings": 4096,
    r"(mamba_|ssm_)?(chunk_size|d_state|state_size)": 16,
    r"(mamba_)?n_groups|n_shared_experts": 1,
    r"prediction_length|num_queries": 8,
}
_NARROW = {
    r"\w*qk_\w*[nr]ope_head_dim": 8,
    r"mamba_(d_head|head_?dim)": 2 * WIDTH // HEADS,
    r"mamba_d_ssm": 2 * WIDTH,
    r"\w*(head_dim|d_kv|d_head|head_size|kv_channels|rotary_dim)": WIDTH // HEADS,
    _SHARED_HEADS: HEADS // 2,
    _HEADS: HEADS,
    _WIDTH: WIDTH,
    r"image_size": 64,
}
_OTHER_WIDTH = r"(?!.*(max|image|window|patch|fft|hop|codebook_size))\w*(dim|size|channels|width)"
_NEEDED = r"vocab_size|prediction_length|num_experts\w*|n_\w+_experts|top_k_experts|moe_inter\w*"


def architectures():
    return list(configuration_auto.CONFIG_MAPPING_NAMES)


def model_classes(architecture):
    """Those that take its config, the most telling first. A mere part of a model may have none."""
    config_class = transformers.CONFIG_MAPPING[architecture]
    names = [getattr(modeling_auto, f"MODEL_{m}MAPPING_NAMES").get(architecture) for m in _MAPPINGS]
    mapped = [getattr(transformers, n) for n in names if isinstance(n, str)]
    if mapped:
        return list(dict.fromkeys([mapped[0], mapped[-1]]))
    module = importlib.import_module(config_class.__module__.replace("configuration_", "modeling_"))
    kinds = [
        kind
        for kind in vars(module).values()
        if inspect.isclass(kind)
        and issubclass(kind, transformers.PreTrainedModel)
        and kind.config_class is config_class
    ]
    return [kind for kind in kinds if not kind.__name__.endswith("PreTrainedModel")][:2]


def _rule(rules, name):
    return next((size for names, size in rules.items() if re.fullmatch(names, name)), None)


def _kept_layers(values, depth):
    """One of each kind of layer, and at least two."""
    lists = [x for x in values if isinstance(x, list | tuple) and len(x) == depth]
    kinds = list(zip(*(map(str, x) for x in lists), strict=True))
    firsts = sorted({kinds.index(kind) for kind in kinds})[:4]
    return firsts if len(firsts) > 1 else [0, 1][:depth]


def _shrunk(config, plan):
    """`plan` is "narrow" for one small width, "divided" to keep a head's width, or "shallow"."""
    if config.model_type == "timm_wrapper" and plan == "narrow":
        return type(config)(
            architecture="test_vit", model_args={"embed_dim": WIDTH, "img_size": 64}
        )
    if config.model_type.startswith("timm"):
        return copy.deepcopy(config)
    fields = {f.name: f for f in dataclasses.fields(config) if f.init}
    values = {name: vars(config)[name] for name in fields if name in vars(config)}
    depth = getattr(config, "num_hidden_layers", None)
    is_stack = isinstance(depth, int) and "depths" not in values
    layers = _kept_layers(values.values(), depth) if is_stack else []
    heads = [x for name, x in values.items() if re.fullmatch(_HEADS, name) and isinstance(x, int)]
    divisor = max(1, heads[0] // 2) if heads and heads[0] % 2 == 0 else max([1, *heads[:1]])
    changes = {}
    for name, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = _shrunk(value, plan)
        elif isinstance(value, list | tuple) and value:
            if layers and len(value) == depth:
                changes[name] = type(value)(value[layer] for layer in layers)
            elif name == "depths":
                changes[name] = [min(x, 2) for x in value]
        elif value is None and re.fullmatch(_NEEDED, name):
            changes[name] = _rule(_ALWAYS, name)
        elif value is None and plan == "narrow" and name in ("head_dim", "num_key_value_heads"):
            changes[name] = HEADS if name != "head_dim" else WIDTH // HEADS
        elif type(value) is int:
            size = _rule(_ALWAYS | (_NARROW if plan == "narrow" else {}), name)
            if re.fullmatch(r"\w*(token_id|token_index|_idx)", name) and value >= VOCABULARY - 20:
                changes[name] = VOCABULARY - 20 + len(changes) % 20
            elif size is None and re.fullmatch(_DEPTH, name):
                changes[name] = len(layers) if layers and value == depth else min(value, 2)
            elif fields[name].default is None and not re.search("window|experts", name):
                continue  # Derived from the others.
            elif re.fullmatch(_SHARED_HEADS, name) and value in heads and plan == "narrow":
                changes[name] = HEADS
            elif size is not None:
                changes[name] = size if re.fullmatch(_HEADS, name) else min(value, size)
            elif plan == "narrow" and value >= 256 and re.fullmatch(_OTHER_WIDTH, name):
                changes[name] = WIDTH
            elif plan == "divided" and re.fullmatch(f"{_WIDTH}|{_HEADS}|{_SHARED_HEADS}", name):
                changes[name] = max(1, value // divisor)
    if "depths" in values and "embed_dim" in values and plan == "narrow":  # It doubles each stage.
        changes |= {"embed_dim": 16, "num_heads": [2] * len(values["depths"])}
    if outputs := getattr(config, "_out_indices", None):  # A backbone.
        changes["out_indices"] = list(outputs)
        if "num_hidden_layers" in changes:
            changes["num_hidden_layers"] = max(2, len(outputs))
            changes["out_indices"] = list(range(1, len(outputs) + 1))
    given = {n: x for n, x in values.items() if fields[n].default is not None or n == "model_type"}
    return type(config)(**copy.deepcopy(given | changes | SETTINGS.get(config.model_type, {})))


def small_configs(architecture):
    """Makers of ever larger configs, since no one way of shrinking suits all."""
    kind = transformers.CONFIG_MAPPING[architecture]
    plans = ("narrow", "divided", "shallow")
    return [lambda plan=plan: _shrunk(kind(), plan) for plan in plans]


def check_size(kind, config):
    with torch.device("meta"):
        count = kind._from_config(copy.deepcopy(config)).num_parameters()
    if count > MOST_PARAMETERS:
        raise MemoryError(f"{count:,} parameters")


def build(kind, config, implementation):
    """With weights so large that attention is uneven, and a dropped mask or bias shows."""
    torch.manual_seed(0)
    options = {"experts_implementation": "eager"}  # The others need aligned sizes.
    options |= {"attn_implementation": implementation, "dtype": torch.float32}
    model = kind._from_config(copy.deepcopy(config), **options)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point() and parameter.numel():
                spread = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.2
                parameter.nan_to_num_().add_(torch.randn_like(parameter), alpha=spread)
    return model.eval()
