"""The seeded runs that must pass, and must fail once a bug is planted."""

from tkc.tools.fuzz.runner import Campaign
from tkc.tools.fuzz.strategies import cases


def any_kernels(**settings):
    return Campaign(examples=10, deep_every=10, **settings).run(cases(), seed=1)


def products(**settings):
    return Campaign(examples=16, deep_every=16, **settings).run(cases(product_every=1), seed=2)
