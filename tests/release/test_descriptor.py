"""The host C++ compiles against tt-metal's own headers, in the folder that `TT_METALIUM_INCLUDE` names.

The ttnn wheel has no host headers. conda-forge's `tt-metalium` 0.59 has them (add `libboost-headers`), but
lacks three things that 0.81 has, so each gets a stand-in: `SemaphoreDescriptor::id`,
the host's `TensorAccessorArgs`, and `ttnn::Tensor`.
"""

import os
import subprocess
from pathlib import Path

import pytest
from acceptance.case import example
from tensix_ir import HOSTILE_NAMES, scaled_product

from tkc.backends.tensix.emit import emit

ACCESSOR = """
#include <tt-metalium/buffer.hpp>
namespace tt::tt_metal {
struct TensorAccessorArgs {
    explicit TensorAccessorArgs(const Buffer&);
    void append_to(std::vector<uint32_t>&) const;
};
}
"""
CALLER = """
#include <tt-metalium/shape.hpp>
#include <tt-metalium/tile.hpp>
namespace ttnn {
enum class Layout { ROW_MAJOR, TILE };
enum class DataType { BFLOAT16 };
tt::DataFormat datatype_to_dataformat_converter(DataType);
struct TensorSpec { tt::tt_metal::Tile tile() const; };
struct Tensor {
    const TensorSpec& tensor_spec() const;
    tt::tt_metal::Buffer* buffer() const;
    const tt::tt_metal::Shape& logical_shape() const;
    const tt::tt_metal::Shape& padded_shape() const;
    DataType dtype() const;
    Layout layout() const;
};
}
auto call(const tt::tt_metal::IDevice& device, const ttnn::Tensor& t) {
    return tkc::adamw::describe_programs(device, {t, t, t, t}, {}, "folder");
}
"""


@pytest.fixture
def headers():
    if not (folder := os.environ.get("TT_METALIUM_INCLUDE")):
        pytest.skip("TT_METALIUM_INCLUDE is not set")
    return Path(folder)


def test_the_descriptors_compile(headers, tmp_path):
    (stand_ins := tmp_path / "tt-metalium").mkdir()
    descriptors = (headers / "tt-metalium/program_descriptors.hpp").read_text()
    opening = "struct SemaphoreDescriptor {"
    (stand_ins / "program_descriptors.hpp").write_text(
        descriptors.replace(opening, f"{opening} uint32_t id;")
    )
    (stand_ins / "tensor_accessor_args.hpp").write_text(ACCESSOR)
    cases = [
        example("adamw").sized(M=32, N=32),
        example("swiglu").sized(M=32, D=32, H=32).pinning("spill h; layout x = row_major; place w1 = l1"),
        example("saxpy").sized(N=50),
    ]
    modules = [case.using(grid=(1, 1)).module for case in cases]
    lines = []
    for n, module in enumerate([*modules, scaled_product(HOSTILE_NAMES)]):
        (tmp_path / str(n)).mkdir()
        for name, text in emit(module).items():
            (tmp_path / str(n) / name).write_text(text)
            lines += [f'#include "{n}/{name}"'] * name.endswith("_descriptor.cpp")
    (tmp_path / "caller.cpp").write_text("\n".join([*lines, CALLER]))
    system = [f"-isystem{folder}" for folder in (tmp_path, headers, headers / "metalium-thirdparty")]
    flags = ["-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-DSPDLOG_FMT_EXTERNAL"]
    subprocess.run([os.environ.get("CXX", "g++"), *flags, *system, tmp_path / "caller.cpp"], check=True)
