"""A pretrained language model with a sliding window, beside `sdpa`."""

import time
from typing import Any

import torch
import transformers

import skerry.transformers
from bench import Bench
from report import Row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, WINDOW = 8192, 256


def run(bench: Bench) -> None:
    skerry.transformers.register()
    # Mistral is Llama with a window, so it takes these weights.
    kind: Any = transformers.MistralForCausalLM
    model = kind.from_pretrained(MODEL, sliding_window=WINDOW, dtype=torch.float32)
    ids = torch.randint(model.config.vocab_size, (1, TOKENS))
    seconds, logits = {}, {}
    with torch.inference_mode():
        for name in ("skerry", "sdpa"):  # Once each, since `sdpa` takes about a minute.
            model.set_attn_implementation(name)
            model(ids[:, : 2 * WINDOW], logits_to_keep=1)
            start = time.perf_counter()
            logits[name] = model(ids, logits_to_keep=1).logits
            seconds[name] = time.perf_counter() - start
    torch.testing.assert_close(logits["skerry"], logits["sdpa"], atol=1e-2, rtol=1e-2)
    work = f"SmolLM2-135M, a window of {WINDOW}, {TOKENS:,} tokens"
    bench.rows.append(Row(work, seconds["skerry"], "sdpa", seconds["sdpa"]))
