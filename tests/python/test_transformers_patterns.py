"""A user's pattern in Transformers, against "eager" on each document alone under a dense mask."""

import pytest
import torch

import skerry as sk

transformers = pytest.importorskip("transformers")

import skerry.transformers  # noqa: E402
from test_transformers import DECODERS, GROUPED, SMALL, assert_near, padded, twins  # noqa: E402


def window(tokens):
    return sk.Pattern.sliding_window(tokens, 3, 0, global_tokens=[0, 1][:tokens])


def dense(pattern):
    mask = torch.zeros(1, 1, *pattern.shape, dtype=torch.bool)
    mask[0, 0][tuple(map(torch.from_dlpack, pattern.edges()))] = True
    return mask


def additive(mask):
    return torch.zeros(mask.shape).masked_fill(~mask, torch.finfo().min)


def alone(peer, ids):
    return peer(ids[None], attention_mask=additive(dense(window(len(ids))))).logits[0]


@pytest.fixture(params=[window, window(40), window(64)], ids=["function", "fitting", "larger"])
def name(request):
    skerry.transformers.register("sinks", request.param)
    return "sinks"


@pytest.mark.parametrize("config", DECODERS.values(), ids=DECODERS)
@pytest.mark.parametrize("use_cache", [False, True])
def test_packed_documents_are_each_as_if_alone(name, config, use_cache):
    (own, peer), ids = twins(config(), name=name), padded(40)["input_ids"]
    lengths = [[13, 1, 26], [40]]
    places = torch.stack([torch.cat([*map(torch.arange, row)]) for row in lengths])
    logits = own(ids, position_ids=places, use_cache=use_cache).logits
    for row, own_lengths, actual in zip(ids, lengths, logits, strict=True):
        assert_near(actual, torch.cat([alone(peer, part) for part in row.split(own_lengths)]))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_row_padded_on_the_left_decodes_as_if_alone(name, cache):
    (own, peer), inputs = twins(DECODERS["causal"](), name=name), padded(20)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    made = own.generate(**inputs, **options)
    for item, first in enumerate([0, 7]):
        expected = alone(peer, made.sequences[item, first:-1])[-4:]
        assert_near(torch.stack(made.logits, 1)[item], expected)


@pytest.mark.parametrize("kind", [additive, torch.clone])
def test_documents_under_the_callers_own_mask(name, kind):
    (own, peer), ids = twins(DECODERS["causal"](), name=name), padded(40)["input_ids"][0]
    mask = torch.block_diag(torch.ones(15, 15), torch.ones(25, 25)).tril().bool()[None, None]
    expected = torch.cat([alone(peer, part) for part in ids.split([15, 25])])
    assert_near(own(ids[None], attention_mask=kind(mask)).logits[0], expected)


def test_what_the_models_mask_adds_and_removes(name):
    own, peer = twins(DECODERS["sliding"](), name=name)
    embeds = peer.get_input_embeddings()(padded(40)["input_ids"])
    blocks = torch.full((2, 40), -1)
    blocks[0, 10:22] = 0
    mask = transformers.masking_utils.create_sliding_window_causal_mask(
        own.config,
        embeds,
        None,
        None,
        and_mask_function=lambda b, h, i, j: i - j != 2 + b,
        block_sequence_ids=blocks,
    )
    distances = torch.arange(40)[:, None] - torch.arange(40)
    kept = dense(window(40)) & (distances != torch.tensor([2, 3]).view(2, 1, 1, 1))
    kept[0, 0, 10:22, 10:22] = True
    expected = peer(inputs_embeds=embeds, attention_mask=additive(kept)).logits
    assert_near(own(inputs_embeds=embeds, attention_mask=mask).logits, expected)


def test_layers_that_are_given_no_mask(name):
    config = transformers.CLIPVisionConfig(**SMALL, image_size=8, patch_size=2)
    own, peer = twins(config, transformers.AutoModel, name)
    x = torch.randn(2, 17, 32)
    expected = peer.encoder(x, attention_mask=additive(dense(window(17))))[0]
    assert_near(own.encoder(x)[0], expected)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (lambda: transformers.BloomConfig(vocab_size=50), "the pattern would not apply"),
        (lambda: transformers.T5Config(d_model=8, num_layers=1), "an encoder and a decoder"),
        (lambda: transformers.CLIPConfig(text_config=SMALL, vision_config=SMALL), "several parts"),
    ],
)
def test_a_model_that_cannot_take_a_pattern_is_refused(config, cause):
    skerry.transformers.register("sinks", window)
    with pytest.raises(ValueError, match=cause):
        transformers.AutoModel.from_config(config(), attn_implementation="sinks")
    model = transformers.AutoModel.from_config(config(), attn_implementation="eager")
    with pytest.raises(ValueError, match=cause):
        model.set_attn_implementation("sinks")
    configs = [layer.config for layer in model.modules() if hasattr(layer, "config")]
    assert {config._attn_implementation for config in configs} == {"eager"}


def test_a_pattern_for_one_part():
    skerry.transformers.register("sinks", window)
    config = transformers.CLIPConfig(text_config=SMALL, vision_config=SMALL)
    own, peer = twins(config, transformers.AutoModel, {"text_config": "sinks"})
    ids = padded(20)["input_ids"]
    expected = peer.text_model(ids, attention_mask=additive(dense(window(20))))[0]
    assert_near(own.text_model(ids)[0], expected)


def test_a_decoder_alone_still_sees_all_of_an_encoders_states():
    skerry.transformers.register("sinks", window)
    sizes = {"d_model": 32, "decoder_layers": 1, "decoder_ffn_dim": 8, "decoder_attention_heads": 2}
    own, peer = twins(transformers.BartConfig(vocab_size=50, init_std=0.3, **sizes), name="sinks")
    inputs = {"input_ids": padded(20)["input_ids"], "encoder_hidden_states": torch.randn(2, 20, 32)}
    expected = peer(**inputs, attention_mask=additive(dense(window(20)))).logits
    assert_near(own(**inputs).logits, expected)


def test_a_pattern_that_cannot_be_placed_is_an_error():
    skerry.transformers.register("sinks", window)
    own, _ = twins(transformers.DogeConfig(**GROUPED), name="sinks")
    ids = padded(9)["input_ids"]
    with pytest.raises(ValueError, match="computes with its mask"):
        own(ids)
    own, _ = twins(DECODERS["causal"](), name="sinks")
    with pytest.raises(ValueError, match="between 1 queries and 10 keys"):
        own(ids[:, :1], attention_mask=torch.zeros(2, 1, 1, 10), past_key_values=own(ids)[1])
