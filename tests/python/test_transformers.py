"""attn_implementation="skerry" against "eager", with no whole mask built."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")

import skerry.transformers  # noqa: E402
from skerry.transformers._masks import Mask  # noqa: E402

SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SMALL | {"num_key_value_heads": 2, "initializer_range": 0.3}


@pytest.fixture(autouse=True)
def _no_mask_is_built(monkeypatch):
    skerry.transformers.register()
    monkeypatch.setattr(Mask, "built", lambda _: pytest.fail("a whole mask was built"))


def twins(config, kind=transformers.AutoModelForCausalLM, name="skerry"):
    torch.manual_seed(0)
    own, peer = (
        kind.from_config(copy.deepcopy(config), attn_implementation=n) for n in (name, "eager")
    )
    own.load_state_dict(peer.state_dict())
    return own.eval(), peer.eval()


def padded(length=90):
    torch.manual_seed(1)
    mask = torch.ones(2, length, dtype=torch.long)
    mask[1, :7] = 0
    return {"input_ids": torch.randint(3, 50, (2, length)) * mask, "attention_mask": mask}


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


DECODERS = {
    "causal": lambda: transformers.LlamaConfig(**GROUPED),
    "sliding": lambda: transformers.MistralConfig(**GROUPED, sliding_window=20),
    "capped": lambda: transformers.Gemma2Config(
        **GROUPED, head_dim=8, sliding_window=20, attn_logit_softcapping=2.0
    ),
    "sinks": lambda: transformers.GraniteSWAConfig(**GROUPED, sliding_window=20),
}
each_decoder = pytest.mark.parametrize("config", DECODERS.values(), ids=DECODERS)


@each_decoder
def test_training_with_padding(config):
    def results(model):
        inputs = padded()
        model.train().gradient_checkpointing_enable()
        logits = model(**inputs, use_cache=False).logits
        logits.logsumexp(2).mean().backward()
        return logits, [parameter.grad for parameter in model.parameters()]

    assert_near(*map(results, twins(config())))


@each_decoder
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_decoding_with_a_cache(config, cache):
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    assert_near(*(model.generate(**padded(17), **options).logits for model in twins(config())))


def test_packed_sequences():
    places = torch.stack([torch.arange(90) % 40, torch.arange(90) % 25])
    inputs = {"input_ids": padded()["input_ids"], "position_ids": places, "use_cache": False}
    assert_near(*(model(**inputs).logits for model in twins(DECODERS["sliding"]())))


def test_a_mask_function_with_gaps():
    def results(model):
        embeds = model.get_input_embeddings()(padded()["input_ids"])
        mask = transformers.masking_utils.create_causal_mask(
            model.config,
            embeds,
            None,
            None,
            and_mask_function=lambda b, h, i, j: (i - j) % (3 + b) == 0,
        )
        return model(inputs_embeds=embeds, attention_mask=mask).logits

    assert_near(*map(results, twins(DECODERS["causal"]())))


def test_an_encoder():
    config = transformers.BertConfig(**SMALL, initializer_range=0.3)
    assert_near(*(model(**padded())[0] for model in twins(config, transformers.AutoModel)))


def test_t5_with_its_position_bias():
    config = transformers.T5Config(
        vocab_size=50, d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2
    )
    inputs = padded(20) | {"decoder_input_ids": padded(9)["input_ids"]}
    assert_near(*(model(**inputs)[0] for model in twins(config, transformers.AutoModel)))


def test_cross_attention_with_padding_on_both_sides():
    flags = {"is_decoder": True, "add_cross_attention": True}
    config = transformers.BertConfig(**SMALL, **flags, initializer_range=0.3)
    inputs = padded(20) | {"encoder_hidden_states": torch.randn(2, 20, 32)}
    inputs["encoder_attention_mask"] = inputs["attention_mask"].flip(1)
    assert_near(*(model(**inputs)[0] for model in twins(config, transformers.AutoModel)))


def test_slices_and_copies_of_a_mask_stay_patterns():
    def results(model):
        inputs = padded(30)
        embeds = model.get_input_embeddings()(inputs["input_ids"])
        mask = transformers.masking_utils.create_causal_mask(
            model.config, embeds, inputs["attention_mask"], None
        )
        mask = mask[1:, :, 2:20, 2:20].contiguous().double().clone().float()
        return model(inputs_embeds=embeds[1:, 2:20], attention_mask=mask).logits

    models = twins(DECODERS["causal"]())
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_near(*map(results, models))


@pytest.mark.slow
def test_a_pretrained_model_says_the_same():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="skerry"
        )
    except OSError as error:
        pytest.skip(f"{name} is not at hand: {error}")
    inputs = tokenizer(["A skerry is a small", "One, two,"], padding=True, return_tensors="pt")
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    own = model.generate(**inputs, **options)
    model.set_attn_implementation("eager")
    assert_near(own.logits, model.generate(**inputs, **options).logits)
