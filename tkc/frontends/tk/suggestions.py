"""What to suggest to someone who writes numpy, torch or C."""

from collections.abc import Collection

_MODULES = ("np", "numpy", "torch", "F", "jnp", "math", "ttnn", "tl", "nn", "scipy")
NO_STRINGS = "only `einsum` takes a string: write a dtype bare, as in `cast(x, bf16)`"
_NO_FP16 = "the chip has no IEEE fp16; use `bf16`"


def _table(rows: dict[str, str]) -> dict[str, str]:
    return {word: help for words, help in rows.items() for word in words.split()}


DTYPES = _table(
    {
        "fp16 f16 float16 half": _NO_FP16,
        "bfloat16": "write `bf16`",
        "float32 fp32 float": "write `f32`",
        "float64 fp64 f64 double": "the widest float is `f32`",
        "int int32 int64 i64 long i16 i8 int8 u32 uint32": "the only integer type is `i32`",
        "bfloat8_b bf8 fp8": "the 8-bit format is `bfp8`",
        "bfloat4_b bf4 fp4": "the 4-bit format is `bfp4`",
        "bool": "store a mask as `bf16` or `i32`, and test it with `!= 0`",
    }
)

NAMES = DTYPES | _table(
    {
        " ".join(_MODULES): "functions need no module: write `exp(x)`, `inf` and so on",
        "matmul dot mm bmm linear": "write a product as `a @ b`",
        "cat concat stack hstack vstack": "write `concatenate([a, b], axis=0)`",
        "permute swapaxes": "write `transpose(x, axes=[...])`",
        "view flatten squeeze": "write `reshape(x, [...])`",
        "unsqueeze expand_dims newaxis": "add an axis with `None`, as in `x[:, None]`",
        "pow power square": "write a power as `x ** 2`",
        "clamp": "write `clip(x, low, high)`",
        "ones ones_like full_like": "write `full([...], 1.0)`",
        "zeros_like empty": "write `zeros([...])`",
        "astype to": "write `cast(x, bf16)`",
        "amax": "write `max`",
        "amin": "write `min`",
        "std": "write `sqrt(var(x))`",
        "reciprocal": "write `1 / x`",
        "swish": "write `silu`",
        "layer_norm": "write `layernorm(x, gamma, beta, eps)`",
        "rms_norm": "write `rmsnorm(x, gamma, eps)`",
        "range": "a loop is `for i in N` or `for i in blocks(N)`; a tensor of positions is `arange(N)`",
        "blocks": "`blocks(N)` goes straight after a loop's `in`",
        "len shape size": "sizes are `dim`s: use the name from the signature",
        "pi": "write 3.141592653589793",
        # Each of these is spelt nearly like a function that means something else.
        "exp2": "write `2 ** x`",
        "log2 log10": "divide logarithms, as in `log(x) / log(2)`",
        "tan": "write `sin(x) / cos(x)`",
        "sinh cosh": "write it with `exp(x)` and `exp(-x)`",
        "erfc": "write `1 - erf(x)`",
        "ceil": "write `-floor(-x)`",
        "relu6": "write `minimum(relu(x), 6)`",
        "elu selu prelu leaky_relu": "choose between the two sides with `where(x > 0, x, ...)`",
        "softplus": "write `relu(x) + log1p(exp(-abs(x)))`",
        "logsigmoid": "write `minimum(x, 0) - log1p(exp(-abs(x)))`",
        "sort argsort top_k": "write `values, places = topk(x, k)`",
        "mod remainder fmod": "write `a % b`, which has the sign of `b`",
        "eye identity tril triu": "compare positions, as in `arange(N)[:, None] >= arange(N)`",
        "gather take index_select embedding": "index with an i32 tensor, as in `table[idx]`",
        "unfold": "write `sliding_window_view(x, [size], axis=[n])`",
        "conv1d conv2d conv3d convolve": "write an `einsum` over `sliding_window_view(pad(x, ...), ...)`",
        "index_add scatter_add": "write `add_at(x, idx, values)`",
        "masked_fill": "write `where(mask, value, x)`",
    }
)

SYNTAX = _table(
    {
        "and &&": "write `&`, with each comparison in brackets: `(a < b) & (c < d)`",
        "or ||": "write `|`, with each comparison in brackets: `(a < b) | (c < d)`",
        "not !": "write `~`, with a comparison in brackets: `~(a < b)`",
        "if else elif ?": "choose between values with `where(condition, a, b)`",
        "while": "a loop is `for i in N { ... }`",
        "def func function": "write `fn name(a, b) = ...`, or `kernel name(...) -> (...) { ... }`",
        "builtin": "only `tkc check`, `tkc opt` and `tkc bisect` take IR",
        "import from": "nothing needs importing",
        "let var const auto": "a variable needs no declaration: write `x = ...`",
        "/* // //=": "a comment starts with `#`",
        "\" ' \u201c \u2018": "a string stands between two straight quotes, on one line",
        "\\": "to continue on the next line, put the expression in brackets",
    }
) | {
    f"{symbol}=": f"write `x = x {symbol} ...`"
    for symbol in ("+", "-", "*", "/", "@", "**", "&", "|", "^", "%")
}


def for_function(name: str) -> str | None:
    return f"convert with `cast(x, dtype)`: {DTYPES[name]}" if name in DTYPES else NAMES.get(name)


def for_attribute(base: str | None, name: str, functions: frozenset[str]) -> str:
    """The help for `base.name`, where `base` is None unless it is a plain name."""
    if name == "T" or (name in ("t", "transpose") and base not in _MODULES):
        return "write `.mT` to swap the last two axes, or `transpose(x, axes=[...])`"
    if name in functions:
        return f"write `{name}(...)`" if base in _MODULES else f"write `{name}({base or 'x'}, ...)`"
    fallback = "a tensor has `.mT`, and a block has `.start` and `.stop`"
    return (NAMES.get(name) or NAMES[base]) if base in _MODULES else for_function(name) or fallback


def for_keyword(name: str, parameters: Collection[str]) -> str | None:
    if name in ("dim", "dims", "axis", "axes"):
        return next((f"write `{each}=`" for each in ("axis", "axes") if each in parameters), None)
    return {"dtype": "convert with `cast(x, bf16)`", "approximate": "`gelu` is the erf form"}.get(name)
