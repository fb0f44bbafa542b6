"""Continues a text with a model of Llama's architecture, on the kernels of llama.tk.

pip install '.[llama]'
python examples/llama/generate.py HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Once upon a time" --tokens 8
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # Teaches numpy the bfloat16 that weights are stored in.
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

import tkc

SOURCE = Path(__file__).with_name("llama.tk")
CHUNK = 32
"""How many of the prompt's tokens go through at once."""
LAYER = {
    "attention_gain": "input_layernorm",
    "mlp_gain": "post_attention_layernorm",
    **{f"w{name}": f"self_attn.{name}_proj" for name in "qkvo"},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}


class Model:
    """With room for `length` tokens."""

    def __init__(self, folder: Path, length: int, backend: str, grid: tuple[int, int] | None) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        files = [safe_open(path, "numpy") for path in folder.glob("*.safetensors")]
        homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        is_llama = config.get("model_type") == "llama" and config.get("hidden_act", "silu") == "silu"
        if not is_llama or any(name.endswith(".bias") for name in homes):
            raise ValueError(f"{folder} is not a Llama with SiLU and no biases")

        def weight(name: str) -> np.ndarray:
            if f"{name}.weight" not in homes:
                raise ValueError(f"no .safetensors file in {folder} has `{name}.weight`")
            array = homes[f"{name}.weight"].get_tensor(f"{name}.weight")
            return (array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array).T

        heads, table = config["num_attention_heads"], weight("model.embed_tokens").T
        kv = config.get("num_key_value_heads") or heads
        size = config.get("head_dim") or config["hidden_size"] // heads
        self.dims = {"T": -(-length // CHUNK) * CHUNK, "V": len(table), "D": table.shape[1]}
        self.dims |= {"HEADS": heads, "KV": kv, "E": size, "H": config["intermediate_size"]}
        self.backend, self.grid, self.eps = backend, grid, config["rms_norm_eps"]
        self.ends = np.ravel(config.get("eos_token_id", [])).tolist()

        embed, layer, choose = (
            tkc.load(SOURCE, name, dims=self.dims, backend=backend, grid=grid)
            for name in ("embed", "layer", "choose")
        )
        angles = np.tile(np.outer(np.arange(self.dims["T"]), frequencies(config, size)), 2)
        layer = layer.bind(cos=np.cos(angles), sin=np.sin(angles))
        self.layers = [
            layer.bind(**{ours: weight(f"model.layers.{n}.{theirs}") for ours, theirs in LAYER.items()})
            for n in range(config["num_hidden_layers"])
        ]
        head = table.T if config.get("tie_word_embeddings") else weight("lm_head")
        self.embed, self.choose = embed.bind(table=table), choose.bind(gain=weight("model.norm"), head=head)
        cache = np.zeros((kv, self.dims["T"], size), np.float32)
        self.caches = [[self.placed(cache, "bfloat16") for _ in "kv"] for _ in self.layers]

    def placed(self, array: np.ndarray, dtype: str) -> Any:
        """On a device, everything but the chosen token stays there."""
        if self.backend != "ttnn":
            return array.copy()
        import ttnn

        return ttnn.Tensor(array, getattr(ttnn, dtype), ttnn.GetDefaultDevice(), ttnn.TILE_LAYOUT)

    def forward(self, tokens: list[int], pos: int) -> Any:
        x = self.embed(self.placed(np.array(tokens, np.int32), "int32"))
        for layer, (keys, values) in zip(self.layers, self.caches, strict=True):
            x = layer(x, pos, keys, values, self.eps)
        return x

    def generate(self, prompt: list[int], count: int, temperature: float, seed: int) -> Iterator[int]:
        rng, x, row = np.random.default_rng(seed), None, (len(prompt) - 1) % CHUNK
        for pos in range(0, len(prompt), CHUNK):
            x = self.forward((prompt[pos:] + [0] * CHUNK)[:CHUNK], pos)
        for made in range(1, count + 1):
            noise = self.placed(rng.gumbel(size=self.dims["V"]).astype(np.float32), "float32")
            chosen = self.choose(x, row, noise, temperature, self.eps)
            yield (token := (chosen.cpu().to_numpy() if self.backend == "ttnn" else chosen).item())
            if token in self.ends or made == count:
                return
            x, row = self.forward([token], len(prompt) + made - 1), 0

    def modelled_rate(self, pos: int) -> float:
        """Tokens a second on an n150, at that position and without the host."""

        def microseconds(kernel: str, *options: str) -> float:
            sizes = [f"-D{name}={size}" for name, size in self.dims.items()]
            sizes += ["--grid={}x{}".format(*self.grid)] if self.grid else []
            command = [sys.executable, "-m", "tkc", "profile", SOURCE, "--json", "--kernel", kernel]
            return json.loads(subprocess.check_output([*command, *sizes, *options]))["modelled_us"]

        layers = len(self.layers) * microseconds("layer", "--set", f"pos={pos}")
        return 1e6 / (microseconds("embed") + layers + microseconds("choose"))


def frequencies(config: dict[str, Any], size: int) -> np.ndarray:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    plain = rope.get("rope_theta", config.get("rope_theta", 10000.0)) ** (-np.arange(0, size, 2) / size)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return plain
        case "linear":
            return plain / rope["factor"]
        case "llama3":
            turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
        case other:
            raise ValueError(f"this example has no rotary scaling of the kind `{other}`")


def run(options: argparse.Namespace) -> None:
    folder = Path(options.model)
    if not folder.is_dir():
        wanted = ["config.json", "tokenizer.json", "model*.safetensors"]
        folder = Path(snapshot_download(options.model, allow_patterns=wanted))
    if not (folder / "tokenizer.json").is_file():
        raise ValueError(f"{folder} has no tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if not (prompt := tokenizer.encode(options.prompt).ids):
        raise ValueError("the prompt has no tokens")
    model = Model(folder, len(prompt) + options.tokens, options.backend, options.grid)
    tokens, shown, before = list[int](), "", len(tokenizer.decode(prompt))
    for token in model.generate(prompt, options.tokens, options.temperature, options.seed):
        tokens.append(token)
        # A character may take several tokens, and is U+FFFD until the last of them.
        text = tokenizer.decode(prompt + tokens)[before:].rstrip("\ufffd")
        if not options.json:
            print(text[len(shown) :], end="", flush=True)
        shown = text
    rate = model.modelled_rate(len(prompt) + len(tokens) - 1)
    if options.json:
        print(json.dumps({"tokens": tokens, "text": shown, "modelled_tokens_per_second": rate}))
    else:
        print(f"\n\n{rate:,.0f} tokens a second on n150, modelled, without the host")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", required=True, help="taken as it is, with no chat template")
    parser.add_argument("--tokens", type=int, default=16, help="how many to make at most")
    parser.add_argument("--backend", choices=["numpy", "sim", "ttnn"], default="sim")
    parser.add_argument("--grid", type=int, nargs=2, metavar=("X", "Y"), help="fewer cores simulate faster")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, is greedy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one object, with the new ids as `tokens`")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be 1 or more, and --temperature 0 or more")
    try:
        if options.backend != "ttnn":
            run(options)
            return 0
        import ttnn

        with ttnn.manage_device(device_id=0) as device:
            ttnn.SetDefaultDevice(device)
            run(options)
    except (tkc.KernelError, SafetensorError, ImportError, OSError, ValueError) as failure:
        print(failure if isinstance(failure, tkc.KernelError) else f"error: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
