"""Every kind of model gives the result of "eager" on "skerry", or is refused when it is made."""

import warnings

import pytest
import torch
from torch import nn

transformers = pytest.importorskip("transformers")

from transformers.masking_utils import create_causal_mask  # noqa: E402
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS  # noqa: E402

import skerry.transformers  # noqa: E402
import sweep_transformers as sweep  # noqa: E402
from test_transformers import SMALL, assert_near, padded  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:skerry.transformers.*does not run on")


@pytest.fixture(autouse=True)
def _registered():
    skerry.transformers.register()


@pytest.mark.parametrize(
    ("architecture", "verdict"),
    [
        ("bloom", sweep.OWN_CODE),
        ("mpnet", sweep.OWN_CODE),
        ("gpt2", sweep.AGREES),  # Asks whether it runs on "eager", to no effect.
        ("doge", sweep.AGREES),  # Computes a mask from the mask.
        ("gpt_oss", sweep.AGREES),  # Has sinks.
        ("bart", sweep.AGREES),
        ("vit", sweep.AGREES),
        ("git", sweep.REFUSED),  # Has a table of layers.
        ("minimax_m3_vl_text", sweep.REFUSED),  # Builds its mask for "eager" and "sdpa" only.
    ],
)
def test_an_architecture(architecture, verdict):
    found, detail = sweep.judge(architecture)
    assert found == verdict, detail


def test_a_refusal_on_each_way_of_making_a_model(tmp_path):
    model, config, _ = sweep.reference("git")
    model.save_pretrained(tmp_path)
    config._attn_implementation = "skerry"
    ways = [
        lambda: type(model)(config),
        lambda: type(model).from_pretrained(tmp_path, attn_implementation="skerry"),
        lambda: model.set_attn_implementation("skerry"),
    ]
    for make in ways:
        with pytest.raises(ValueError, match="takes its layers from GIT_SELF_ATTENTION_CLASSES"):
            make()
    assert model.config._attn_implementation == "eager"


def test_a_model_that_never_calls_skerry_says_so():
    with pytest.warns(UserWarning, match="MPNetModel does not run on 'skerry'"):
        transformers.AutoModel.from_config(
            transformers.MPNetConfig(**SMALL), attn_implementation="skerry"
        )


def test_a_name_that_transformers_would_misread():
    with pytest.raises(ValueError, match=r"name must contain none of .* got 'my_flash'"):
        skerry.transformers.register("my_flash")


class Attention(nn.Module):
    """As a user writes one. A test gives it its eager function, and more arguments."""

    def __init__(self, config):
        super().__init__()
        self.config, self.window = config, 30
        self.slopes = nn.Parameter(torch.randn(4, 1, 1))
        self.project = nn.Linear(32, 96)

    def heads(self, x):
        return self.project(x).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)

    def forward(self, x, mask, own, **kwargs):
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, own)
        return attend(self, *self.heads(x), mask, **kwargs)[0]


class Model(transformers.PreTrainedModel):
    def __init__(self, config, layer=Attention):
        super().__init__(config)
        self.embed, self.layer = nn.Embedding(50, 32), layer(config)
        self.post_init()

    def _init_weights(self, module):
        pass

    def forward(self, input_ids, attention_mask, edit_mask=lambda mask, layer: mask, **kwargs):
        x = self.embed(input_ids)
        mask = create_causal_mask(self.config, x, attention_mask, None)
        return self.layer(x, edit_mask(mask, self.layer), **kwargs)


def results(implementation, layer=Attention, **kwargs):
    torch.manual_seed(0)
    model = Model(transformers.PreTrainedConfig(attn_implementation=implementation), layer)
    out = model(**padded(40), **kwargs)
    return out, torch.autograd.grad(out.sin().sum(), [*model.parameters()], materialize_grads=True)


def with_scores(change):
    def attention(module, query, key, value, attention_mask, **kwargs):
        scores = change(query @ key.mT * query.shape[3] ** -0.5, module, kwargs)
        weights = (scores + attention_mask).softmax(3)
        return (weights @ value).transpose(1, 2), weights

    return attention


PLAIN = with_scores(lambda scores, *_: scores)
DISTANCES = torch.arange(40)[:, None] - torch.arange(40)


@pytest.mark.parametrize(
    ("change", "arguments", "cause"),
    [
        (lambda s, layer, _: s + layer.slopes * DISTANCES, {}, "uses the layer's slopes"),
        (lambda s, layer, _: s.triu(-getattr(layer, "window", 99)), {}, "uses the layer's window"),
        (lambda s, _, k: s * k["head_mask"], {"head_mask": torch.rand(4, 1, 1)}, "head_mask"),
        (lambda s, _, k: s.triu(-k["reach"]), {"reach": 30}, "uses the argument reach"),
        (lambda s, *_: (s / 30).tanh() * 30, {}, "computes another formula"),
        (lambda s, *_: s, {"softcap": 0.1}, "computes another formula"),
    ],
)
def test_a_formula_that_skerry_lacks_runs_on_the_models_code(change, arguments, cause):
    with pytest.warns(UserWarning, match=cause):
        actual = results("skerry", own=with_scores(change), **arguments)
    assert_near(actual, results("eager", own=with_scores(change), **arguments))


def add_in_place(mask, layer):
    mask += layer.slopes[0] * DISTANCES / 40
    return mask


def write_through_a_slice(mask, layer):
    mask[:, :, 10:20, 20:25] = layer.slopes[0]
    return mask


def write_through_a_view(mask, layer):
    mask[0, 0].fill_diagonal_(-2.0)
    return mask


@pytest.mark.parametrize(
    "edit",
    [
        add_in_place,
        write_through_a_slice,
        write_through_a_view,
        lambda mask, layer: mask + layer.slopes * DISTANCES,
        lambda mask, _: torch.zeros(mask.shape).masked_fill(mask < 0, -10.0),
        lambda mask, _: mask[:, :, -1:],
    ],
)
def test_a_mask_that_the_model_edits(edit):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # So it stays on Skerry.
        actual = results("skerry", own=PLAIN, edit_mask=edit, unused=torch.ones(3))
    assert_near(actual, results("eager", own=PLAIN, edit_mask=edit))


def test_weights_when_they_are_asked_for():
    config = transformers.BertConfig(**SMALL, initializer_range=0.3)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    expected = model(**padded(9), output_attentions=True).attentions
    model.set_attn_implementation("skerry")
    assert_near(model(**padded(9), output_attentions=True).attentions, expected)


def alibi_attention(module, query, key, value, attention_mask):
    change = with_scores(lambda scores, layer, _: scores + layer.slopes * DISTANCES)
    return change(module, query, key, value, attention_mask)


class ChoosingAttention(Attention):
    def forward(self, x, mask):
        attend = alibi_attention
        if self.config._attn_implementation != "eager":
            attend = ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation]
        return attend(self, *self.heads(x), mask)[0]


class RegistryAttention(Attention):
    def forward(self, x, mask, **kwargs):
        attend = ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation]
        return attend(self, *self.heads(x), mask, **kwargs)[0]


def test_a_layer_that_indexes_the_registry():
    with pytest.warns(UserWarning, match="uses the layer's slopes"):
        assert_near(results("skerry", ChoosingAttention), results("eager", ChoosingAttention))


def test_a_layer_without_an_eager_function():
    expected = results("eager", own=PLAIN)
    assert_near(results("skerry", RegistryAttention), expected)
    causal = results("skerry", RegistryAttention, edit_mask=lambda *_: None)
    assert_near(causal[0][0], expected[0][0])
    with pytest.raises(ValueError, match="passes head_mask, which Skerry cannot apply"):
        results("skerry", RegistryAttention, head_mask=torch.ones(4))


def test_a_model_that_does_more_under_eager_is_refused():
    class Branching(Model):
        def forward(self, x, mask):
            is_eager = self.config._attn_implementation in ("eager", "sdpa")
            return self.layer(x, mask + 1 if is_eager else mask)

    with pytest.raises(ValueError, match=r"Branching\.forward takes other steps under 'eager'"):
        Branching(transformers.PreTrainedConfig(attn_implementation="skerry"))
