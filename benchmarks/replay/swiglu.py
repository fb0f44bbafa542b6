"""swiglu.csv: tt-train's two SwiGLUs. No constant is fitted to these rows, so all of them are held out."""

from peers import swiglu

from replay.dataset import Dataset, Row

_PLANS = {"fused": swiglu.handwritten, "composite": swiglu.composite}


def time_ms(row: Row) -> float:
    return (
        _PLANS[row["variant"]](int(row["rows"]), int(row["embed"]), int(row["hidden"])).modelled_us() / 1000
    )


DATASET = Dataset(
    stem="swiglu",
    inputs=("rows", "embed", "hidden", "variant"),
    measured="time_ms",
    predictor=time_ms,
    is_fitted=False,
)
