"""The examples at their own sizes and at awkward ones."""

from acceptance.case import EXAMPLES, example

NAMES = sorted(path.stem for path in EXAMPLES.glob("*.tk"))

_RAGGED_SIZES = {
    "adamw": {"M": 33, "N": 70},
    "attention": {"B": 2, "S": 77, "D": 40},
    "batchnorm": {"B": 2, "H": 3, "W": 5, "C": 40},
    "bilinear": {"H": 37, "W": 75, "N": 1100},
    "blur": {"H": 37, "W": 75},
    "copy": {"M": 65, "N": 31},
    "cross_entropy": {"T": 37, "V": 75},
    "decode_matmul": {"K": 77, "N": 80},
    "diamond": {"N": 9001},
    "embedding": {"V": 301, "D": 75, "S": 37},
    "gather": {"T": 301, "N": 1100},
    "hadamard": {"M": 45, "N": 64},
    "layernorm": {"M": 37, "N": 75},
    "llama_layer": {"S": 37, "D": 50, "E": 24, "H": 70},
    "lora": {"M": 45, "K": 50, "N": 70, "R": 3},
    "matmul": {"M": 77, "K": 50, "N": 133},
    "maxpool": {"B": 1, "H": 6, "W": 10, "C": 40},
    "mlp": {"M": 45, "D": 50, "H": 70, "N": 10},
    "pipeline": {"N": 3001},
    "rope": {"S": 37, "D": 24},
    "saxpy": {"N": 3001},
    "softmax": {"M": 37, "N": 75},
    "stencil": {"H": 37, "W": 75},
    "swiglu": {"M": 77, "D": 50, "H": 133},
}

# A schedule that is checked in saves planning the kernel again. Made for n150, it is valid on Blackhole too.
_PLANS = {
    path.parent.name: path.read_text(encoding="utf-8").partition("{")[2].rpartition("}")[0]
    for path in EXAMPLES.glob("generated/*/schedule.tk")
}

DEFAULT = {name: example(name).pinning(_PLANS.get(name, "")) for name in NAMES}
RAGGED = {name: example(name).sized(**_RAGGED_SIZES[name]) for name in NAMES}

_swiglu, _matmul = example("swiglu"), example("matmul")

EXTREME = {
    "swiglu on one core": _swiglu.sized(M=64, D=64, H=160).using(grid=(1, 1)),
    "matmul on one core": _matmul.sized(M=64, K=96, N=64).using(grid=(1, 1)),
    "swiglu with 57 tile rows on 56 cores": _swiglu.sized(M=57 * 32, D=32, H=64)
    .using(target="n300", grid=(8, 7))
    .pinning("spread M over all; block M = 1; keep h"),
    "matmul with 57 tile rows on 56 cores": _matmul.sized(M=57 * 32, K=32, N=64)
    .using(target="n300", grid=(8, 7))
    .pinning("spread M over all; block M = 1"),
    "matmul with short subblocks and a kept operand, in strips": _matmul.sized(M=150, K=150, N=430)
    .using(grid=(1, 2))
    .pinning("spread M over y; block M = 3, K = 2, N = 7; subblock 2x2; keep a; strips c = 3; assist c = 1"),
    "swiglu with short subblocks": example("swiglu")
    .sized(M=150, D=100, H=150)
    .using(grid=(1, 1))
    .pinning("spill h; block M = 5, D = 2, H = 5; subblock 2x2; strips y = 5"),
    "matmul with crossing multicasts, in strips": _matmul.sized(M=380, K=100, N=190)
    .using(grid=(3, 2))
    .pinning(
        """spread N over x, M over y; block M = 3, N = 1, K = 2; strips c = 3; assist c = 1
        mover a = reader, b = reader; sender a = diagonal, b = diagonal"""
    ),
    "matmul added up in the writer's buffer": _matmul.sized(M=128, K=128, N=128)
    .using(grid=(2, 1))
    .pinning("spread M over all; block M = 1, N = 2, K = 1; dst bf16")
    .given(1e-2),
    # One tile row of h takes 2 MiB.
    "swiglu with a hidden size beyond L1": _swiglu.sized(M=32, D=32, H=32768).using(grid=(1, 1)),
    "layernorm with rows beyond L1": example("layernorm").sized(M=32, N=40_000).using(grid=(1, 1)),
}

FULL_SIZE = {
    "NanoLlama3": _swiglu.sized(M=16384, D=384, H=1024),
    "TinyLlama": _swiglu.sized(M=2048, D=2048, H=5632),
}
