"""Compares attn_implementation="skerry" with "eager" on every architecture of Transformers.

    python tests/python/sweep_transformers.py [ARCHITECTURE ...] [--record FILE]

Fails if one differs, or stops at run time. With `--record`, a later run repeats only the
architectures that are named, or else those that neither agreed nor were refused.
"""

import argparse
import collections
import gc
import itertools
import json
import multiprocessing
import resource
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
import transformers
from torch.utils._pytree import tree_leaves

import skerry as sk
import skerry.transformers
from model_inputs import batches
from skerry.transformers._code import calls_attention
from small_models import TOKENS, architectures, build, check_size, model_classes, small_configs

AGREES, OWN_CODE, REFUSED = "agrees", "agrees, on its own attention code", "refused when made"
BOOL_MASK = "agrees once its mask of bools masks, as under sdpa"
DIFFERS, STOPS = "differs", "stops at run time"
NOT_BUILT, NOT_RUN, NO_MODEL = "not built", "not run", "a config without a model"

TOLERANCE = 2e-3
MOST_SECONDS, MOST_BYTES = 30, 6 << 30


def _numbers(output):
    if isinstance(output, dict):  # Weights that nobody asked for are None, as under "sdpa".
        output = [x for name, x in output.items() if name != "attentions"]
    return [x for x in tree_leaves(output) if torch.is_tensor(x) and x.is_floating_point()]


def _forward(model, batch):
    torch.manual_seed(2)
    with torch.no_grad():
        return _numbers(model(**batch))


def _gradients(model, batch):
    torch.manual_seed(2)
    outputs = [x for x in _numbers(model(**batch)) if x.requires_grad]
    loss = sum((x.nan_to_num(0, 0, 0) * torch.randn(x.shape)).sum() for x in outputs)
    wanted = [parameter for parameter in model.parameters() if parameter.requires_grad]
    found = torch.autograd.grad(loss, wanted, allow_unused=True)
    return [torch.cat([grad.flatten() for grad in found if grad is not None])]


def _generation(model, batch, **options):
    torch.manual_seed(2)
    batch = {name: x for name, x in batch.items() if not name.startswith("decoder_")}
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    if model.config.is_encoder_decoder:
        options["decoder_start_token_id"] = 3
    return _numbers(model.generate(**batch, **options).logits)


def _packed(model, batch):
    places = torch.stack([torch.arange(TOKENS) % 5, torch.arange(TOKENS) % 7])
    inputs = {"input_ids": batch["input_ids"], "position_ids": places, "use_cache": False}
    return _forward(model, inputs)


# Each with the side of its padding. One counts for an architecture if "eager" can run it.
CHECKS = {
    "right": (_forward, "right"),
    "left": (_forward, "left"),
    "unpadded": (_forward, None),
    "gradients": (_gradients, "left"),
    "cache": (_generation, "left"),
    "static cache": (lambda *both: _generation(*both, cache_implementation="static"), "left"),
    "packed": (_packed, None),
}


def _error(actual, expected):
    """The largest relative error. Some outputs hold infinities by design."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return torch.inf
    pairs = [(a[e.abs() < 1e30], e[e.abs() < 1e30]) for a, e in zip(actual, expected, strict=True)]
    errors = [(a - e).double().norm() / (e.double().norm() + 1e-6) for a, e in pairs]
    return float(torch.stack(errors).nan_to_num(torch.inf).max())


def _cause(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def reference(architecture):
    """A small model on "eager", its config, and the number of the first batch that it takes."""
    verdict, causes = NOT_BUILT, []
    for kind, config in itertools.product(model_classes(architecture), small_configs(architecture)):
        try:
            made = config()
            check_size(kind, made)
            model = build(kind, made, "eager")
        except Exception as error:
            causes.append(_cause(error))
            continue
        verdict, failures = NOT_RUN, []
        for number, batch in enumerate(batches(model, None)):
            try:
                outputs = _forward(model, batch)
                if outputs and not any(x.isnan().any() for x in outputs):
                    return model, made, number
                failures.append("it gives no numbers, or NaN")
            except Exception as error:
                failures.append(_cause(error))
        causes += failures[:3] or ["no batch fits its arguments"]
    raise LookupError(verdict if causes else NO_MODEL, " | ".join(dict.fromkeys(causes)))


def compare(eager, config, number, implementation="skerry"):
    """A verdict, and its cause or the checks that it rests on."""
    try:
        model = build(type(eager), config, implementation)
    except Exception as error:
        return REFUSED if "skerry.transformers" in str(error) else STOPS, _cause(error)
    model.load_state_dict(eager.state_dict())  # Some leave a few weights uninitialised.
    passed = []
    with mock.patch.object(sk, "sparse_attention", wraps=sk.sparse_attention) as kernel:
        for name, (run, side) in CHECKS.items():
            batch = next(itertools.islice(batches(eager, side), number, None))
            if name in ("left", "right") and not any("mask" in argument for argument in batch):
                continue
            try:
                expected = run(eager, batch)
            except Exception:
                continue
            if not expected or any(x.isnan().any() for x in expected):
                continue
            try:
                error = _error(run(model, batch), expected)
            except Exception as failure:
                return STOPS, f"{name}: {_cause(failure)}"
            if error > TOLERANCE:
                return DIFFERS, f"{name}: by {error:.2g}"
            passed.append(name)
    return AGREES if kernel.called else OWN_CODE, ", ".join(passed)


def _with_bools_as_masks(eager):
    """Where a model hands on a mask of bools, "eager" adds it to the scores and hides nothing."""

    def convert(layer, args, kwargs):
        mask = kwargs.get("attention_mask")
        if torch.is_tensor(mask) and mask.dtype == torch.bool and mask.ndim == 4:
            kwargs["attention_mask"] = torch.where(mask, 0.0, torch.finfo().min)
        return args, kwargs

    for layer in eager.modules():
        if calls_attention(type(layer)):
            layer.register_forward_pre_hook(convert, with_kwargs=True)
    return eager


def judge(architecture):
    try:
        found = reference(architecture)
    except LookupError as error:
        return error.args
    except ImportError as error:
        is_missing = "modeling_" in (error.name or "")
        return NO_MODEL if is_missing else NOT_BUILT, _cause(error)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "skerry.transformers: .* runs as under")
        verdict, detail = compare(*found)
    if verdict == DIFFERS and compare(*found, implementation="eager")[0] == DIFFERS:
        return NOT_RUN, 'two models on "eager" differ'
    if verdict == DIFFERS and compare(_with_bools_as_masks(found[0]), *found[1:])[0] == AGREES:
        return BOOL_MASK, detail
    unserved = sorted({str(warning.message) for warning in caught if "skerry" in warning.filename})
    return OWN_CODE if unserved and verdict == AGREES else verdict, "; ".join([detail, *unserved])


def _judge_apart(architecture):
    """In a fork, which has the imports already, and bounded time and memory."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + MOST_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS,) * 2)
        sender.send(judge(architecture))

    process = context.Process(target=work)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return NOT_RUN, "its process ended, or ran out of time"
    finally:
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", choices=[[], *architectures()], metavar="NAME")
    parser.add_argument("--record", type=Path, help="a JSON file of verdicts, read and written")
    arguments = parser.parse_args()
    record = arguments.record
    verdicts = json.loads(record.read_text()) if record and record.exists() else {}
    settled = {
        n for n, (v, _) in verdicts.items() if v in (AGREES, OWN_CODE, BOOL_MASK, REFUSED, NO_MODEL)
    }
    torch.set_num_threads(1)  # A fork inherits no threads.
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    skerry.transformers.register()
    judge("llava")  # Does the imports that most need.
    gc.freeze()  # Or each fork's collector would touch, and so copy, all of them.
    for name in arguments.architectures or [n for n in architectures() if n not in settled]:
        verdicts[name] = _judge_apart(name)
        print(name, *verdicts[name], sep=": ", flush=True)
        if record:
            record.write_text(json.dumps(verdicts, indent=0))
    groups = collections.defaultdict(list)
    for name, (verdict, _) in verdicts.items():
        groups[verdict].append(name)
    for verdict, names in sorted(groups.items()):
        print(f"\n{len(names)} {verdict}", *([] if verdict == AGREES else [":", *names]))
    return int(DIFFERS in groups or STOPS in groups)


if __name__ == "__main__":
    sys.exit(main())
