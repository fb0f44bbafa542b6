"""examples/llama/generate.py, on a tiny model with random weights, against a plain Llama in float64."""

import json
import runpy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

SCRIPT = Path(__file__).parents[1] / "examples/llama/generate.py"
V, D, HEADS, KV, E, H, LAYERS = 90, 64, 4, 2, 16, 96, 2
PROMPT = np.random.default_rng(1).integers(0, V, 35).tolist()
"""Longer than a chunk."""


def write_model(folder):
    shapes = {"self_attn.q_proj": (HEADS * E, D), "self_attn.o_proj": (D, HEADS * E), "mlp.down_proj": (D, H)}
    shapes |= dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (KV * E, D))
    shapes |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (H, D))
    shapes |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (D,))
    shapes = {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (V, D), "model.norm": (D,), "lm_head": (V, D)}
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": (rng.normal(len(shape) == 1, 0.2, shape)).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "llama", "hidden_size": D, "intermediate_size": H, "num_hidden_layers": LAYERS}
    config |= {
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV,
        "rms_norm_eps": 1e-3,
        "rope_theta": 500,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(V)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return {name.removesuffix(".weight"): array.astype(float) for name, array in weights.items()}


def next_logits(weights, tokens):
    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3) * gain

    def heads(x, turned):
        x = x.reshape(len(tokens), -1, E).swapaxes(0, 1)
        angles = np.outer(range(len(tokens)), 500 ** (-np.arange(0, E, 2) / E)) * turned
        pairs = (x[..., : E // 2] + 1j * x[..., E // 2 :]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1).repeat(HEADS // len(x), 0)

    x = weights["model.embed_tokens"][tokens]
    for n in range(LAYERS):
        w = {name.split(".")[-1]: array.T for name, array in weights.items() if f"layers.{n}." in name}
        q, k, v = (heads(norm(x, w["input_layernorm"]) @ w[f"{c}_proj"], c != "v") for c in "qkv")
        shares = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(E)))
        x = x + np.hstack(shares / shares.sum(-1, keepdims=True) @ v) @ w["o_proj"]
        z = norm(x, w["post_attention_layernorm"])
        gate = z @ w["gate_proj"]
        x = x + gate / (1 + np.exp(-gate)) * (z @ w["up_proj"]) @ w["down_proj"]
    return weights["lm_head"] @ norm(x[-1], weights["model.norm"])


def generate(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, *map(str, arguments)])
    return runpy.run_path(str(SCRIPT))["main"]()


@pytest.mark.slow
def test_greedy_tokens_are_the_likeliest(tmp_path, monkeypatch, capsys):
    weights, text = write_model(tmp_path), " ".join(f"w{n}" for n in PROMPT)
    assert generate(monkeypatch, tmp_path, "--prompt", text, "--tokens", 5, "--grid", 2, 1, "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    tokens = printed["tokens"]
    assert tokens == [next_logits(weights, PROMPT + tokens[:n]).argmax() for n in range(5)]
    assert printed["text"].split() == [f"w{n}" for n in tokens] and printed["modelled_tokens_per_second"] > 0


def test_another_architecture_is_refused(tmp_path, monkeypatch, capsys):
    write_model(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert generate(monkeypatch, tmp_path, "--prompt", "w1") == 1
    assert "is not a Llama" in capsys.readouterr().err
