"""ResNet-50's modelled rate, through the torch backend, beside published ones.

    python benchmarks/resnet.py [--batch 16] [--target n150] [--dump FOLDER]

The network is torchvision's "v1.5", with random weights. Each batch norm is folded into its convolution, as
in the published implementations. It needs torch.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from tkc.backends.machine.timing.run import time_kernel
from tkc.runtime.driver import Options, compile_job, prepare, read_source

PUBLISHED = {"tt-forge": 1352, "hand-written in tt-metal": 4700}
"""Images a second on n150 at a batch of 16, host included."""


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow = nn.Conv2d(inputs, width, 1)
        self.middle = nn.Conv2d(width, width, 3, stride, padding=1)
        self.widen = nn.Conv2d(width, 4 * width, 1)
        self.skip = nn.Identity() if inputs == 4 * width else nn.Conv2d(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return (self.widen(self.middle(self.narrow(x).relu()).relu()) + self.skip(x)).relu()


def resnet50():
    layers, inputs = [nn.Conv2d(3, 64, 7, 2, padding=3), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)], 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for n in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if n == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--target", default="n150")
    parser.add_argument("--dump", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder = args.dump or Path(scratch)
        options = {"backend": "numpy", "weights": "bfp8", "activations": "bfp8", "dump": folder}
        model = torch.compile(resnet50(), backend="tkc", fullgraph=True, options=options)
        model(torch.randn(args.batch, 3, 224, 224))
        start, source = time.process_time(), read_source(folder / "graph0_forward.tk")
    compiled = compile_job(prepare(source, Options(target=args.target, precision="fast")))
    seconds, timing = time.process_time() - start, time_kernel(compiled.module)
    print(f"{len(timing.programs)} launches, {timing.modelled_us:,.0f} us; compiled in {seconds:.0f} CPU-s")
    print(f"tkc, modelled: {args.batch * 1e6 / timing.modelled_us:,.0f} images a second")
    for name, rate in PUBLISHED.items():
        print(f"{name}, measured on n150 at a batch of 16: {rate:,}")


if __name__ == "__main__":
    main()
