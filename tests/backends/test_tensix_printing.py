"""The C++ that the Tensix backend prints. None of this needs ttnn."""

import json
import re

import pytest
from tensix_ir import HOSTILE_NAMES, VECTOR, one_thread, scaled_product

from tkc.backends.tensix import compute, dataflow, names, vectors
from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError
from tkc.dialects import cb, dst, noc, semaphore, tile


def statements(body, thread="reader", **options):
    """The lines after the declarations, without comments."""
    text = emit(one_thread(body, thread, **options))[f"p_{thread}.cpp"]
    lines = [line.strip() for line in text.split("void kernel_main() {\n")[1].splitlines()[:-1]]
    return [line for line in lines[lines.index("") + 1 if "" in lines else 0 :] if not line.startswith("//")]


def test_every_device_op_has_a_spelling():
    dialects = cb.CB_DIALECT, noc.NOC_DIALECT, semaphore.SEMAPHORE_DIALECT, dst.DST_DIALECT
    ops = {op for dialect in dialects for op in dialect.operations}
    ops |= {tile.ForOp, tile.IfOp, tile.YieldOp, tile.MapOp, tile.ConstantOp, tile.ScalarOp, tile.IotaOp}
    declarations = {cb.BufferOp, semaphore.DeclareOp}
    assert ops - declarations == {*dataflow.SPELLINGS, *compute.SPELLINGS, *vectors.SPELLINGS}


def test_the_output_is_complete_and_does_not_depend_on_the_folder():
    files = emit(scaled_product(file="/home/someone/scaled.tk"))
    assert files == emit(scaled_product(file="C:\\elsewhere\\scaled.tk"))
    kernels = {f"scaled_{thread}.cpp" for thread in ("reader", "writer", "compute")}
    hosts = {"manifest.json", "launch.py", "scaled_descriptor.cpp", "scaled_descriptor.hpp"}
    headers = {name for text in files.values() for name in re.findall(r'#include "(tk_\w+\.h)"', text)}
    assert set(files) == kernels | hosts | headers


def test_a_kernel_declares_only_what_it_uses():
    files = emit(scaled_product())
    assert re.findall(r"constexpr uint32_t (.*)", files["scaled_writer.cpp"]) == [
        "cb_y = 3;  // 2 bf16 tiles"
    ]
    assert not re.search("core_y|grid|Semaphore", files["scaled_writer.cpp"])
    assert not re.search("core_x|transpose.h", files["scaled_compute.cpp"])


def test_the_manifest_lists_arguments_in_the_order_that_the_kernel_reads_them():
    files = emit(scaled_product())
    reader, _, computer = json.loads(files["manifest.json"])["programs"][0]["kernels"]
    assert [argument.get("tensor", argument["kind"]) for argument in reader["arguments"]] == [
        "x",
        "w",
        "noc_tables",
    ]
    assert "w = TensorAccessor(w_args, get_common_arg_val<uint32_t>(1))" in files["scaled_reader.cpp"]
    assert "grid{/*x_table=*/2, /*y_table=*/5}" in files["scaled_reader.cpp"]
    formula = {"function": "sub", "operands": [{"number": 1.0}, {"scalar": "alpha"}]}
    assert computer["arguments"] == [{"kind": "f32", "formula": formula}]


@pytest.mark.parametrize(
    ("index", "spelled"),
    [
        ("(core_x + 1) floordiv 3", "(core_x + 1) / 3"),
        ("(core_x - core_y) mod 3", "tk::floor_mod(core_x - core_y, 3)"),
        ("(core_y - core_x) floordiv 2 + 2", "tk::floor_div(core_y - core_x, 2) + 2"),
        ("(core_x mod 3) * 2", "(core_x % 3) * 2"),
        ("min(core_x, 2)", "tk::min(core_x, 2)"),
        ("min(core_x, 3)", "core_x"),
    ],
)
def test_indices_use_plain_operators_where_they_round_the_right_way(index, spelled):
    assert statements(f"cb.wait @a, {index}") == [f"cb_wait_front(cb_a, {spelled});"]


@pytest.mark.parametrize(
    ("index", "guard"),
    [
        ("core_x, core_y", ""),
        ("core_x + 1, core_y", "if (core_x + 1 < 4) "),
        ("core_x, core_y - 1", "if (core_y - 1 >= 0) "),
    ],
)
def test_a_clipped_transfer_tests_only_the_bounds_that_can_fail(index, guard):
    (line,) = statements(f"noc.read 1x1 @a[{index}] clipped -> @a[0]")
    assert line.startswith(f"{guard}noc_async_read_page(")


def test_tiles_take_one_loop_only_where_they_are_in_order():
    assert statements("noc.read 2x4 @a[tr, tc] -> @a[tr * 4 + tc]") == [
        "for (int32_t tile = 0; tile < 8; ++tile) noc_async_read_page(tile, a, tk::reserved(cb_a, tile));"
    ]
    assert statements("noc.write 2x2 @a[tr * 2 + tc] -> @a[tr + 1, tc]") == [
        "tk::write_block<2, 2>(a, 4, /*row_stride=*/4, cb_a, 0);"
    ]
    assert statements("noc.read 2x2 @a[tr + core_x, tc] clipped -> @a[tr * 2 + tc]") == [
        "tk::read_block<2, 2>(a, core_x * 4, /*row_stride=*/4, cb_a, 0, "
        "/*rows_left=*/4 - core_x, /*cols_left=*/2);"
    ]
    assert statements("noc.write 2x2 @a[tr * 2 + tc] -> @a[tc, tr]") == [
        "for (int32_t tr = 0; tr < 2; ++tr) {",
        "for (int32_t tc = 0; tc < 2; ++tc) "
        "noc_async_write_page(tc * 4 + tr, a, tk::awaited(cb_a, tr * 2 + tc));",
        "}",
    ]


@pytest.mark.parametrize(
    ("control", "printed"),
    [
        ("tile.for i to 1 { cb.pop @a, i + 1 }", ["cb_pop_front(cb_a, 1);"]),
        ("tile.for i to 0 { cb.pop @a, i + 1 }", []),
        ("tile.for i to core_y { cb.pop @a, i + 1 }", ["if (core_y > 0) cb_pop_front(cb_a, 1);"]),
        ("tile.if (core_x < 4) { cb.pop @a, 1 } else { cb.pop @a, 2 }", ["cb_pop_front(cb_a, 1);"]),
        ("tile.if (core_x eq 4) { cb.pop @a, 1 } else { cb.pop @a, 2 }", ["cb_pop_front(cb_a, 2);"]),
        ("tile.if (core_x eq 1) { tile.yield } else { tile.yield }", []),
        ("cb.zero_padding 1x1 @a[0] keep (core_x * 32 + col < 128)", []),
    ],
)
def test_what_is_known_in_advance_is_not_printed(control, printed):
    assert statements(control) == printed


def test_a_row_that_the_edge_may_cut_is_one_call():
    assert statements("noc.read 1x2 @a[core_x + 1, core_y * 3 + tc] clipped -> @a[tc + 2]") == [
        "if (core_x + 1 < 4) "
        "tk::read_row<2>(a, core_x * 4 + core_y * 3 + 4, cb_a, 2, /*left=*/4 - core_y * 3);"
    ]


@pytest.mark.parametrize(
    ("sequel", "printed"),
    [
        ("cb.push @a, 3", ["for (int32_t i = 0; i < 3; ++i) cb_push_back(cb_a, i + 1);"]),
        (
            "tile.for i to 2 { cb.push @a, i + 3 }",
            ["for (int32_t i = 0; i < 4; ++i) cb_push_back(cb_a, i + 1);"],
        ),
        (
            "tile.for i to 2 { cb.push @scratch, i + 3 }",
            [
                "for (int32_t i = 0; i < 4; ++i) {",
                "const uint32_t cb_now = i < 2 ? cb_a : cb_scratch;",
                "cb_push_back(cb_now, i + 1);",
                "}",
            ],
        ),
    ],
)
def test_further_trips_of_a_loop_rejoin_it(sequel, printed):
    assert statements("tile.for i to 2 { cb.push @a, i + 1 } " + sequel) == printed


@pytest.mark.parametrize(
    "other", ["cb.push @a, 2", "cb.push @scratch, 3", "cb.pop @a, 3", "tile.for i to 2 { cb.push @a, 3 }"]
)
def test_what_differs_from_a_further_trip_stays_apart(other):
    loop = "tile.for i to 2 { cb.push @a, i + 1 } "
    assert [line for line in statements(loop + other) if line] == statements(loop) + statements(other)


def test_each_gather_finds_its_indices_anew():
    gather = "noc.gather 1x1 @a[lookup.0, col] with (@indices[0]) -> @a[0] through @scratch\n"
    lines = statements(f"{gather} cb.pop @indices, 1 \n{gather}")
    assert sum("= tk::awaited(cb_indices, 0);" in line for line in lines) == 2
    assert lines.count("if (!(source_row >= 0 && source_row < 100)) return tk::OUTSIDE;") == 2


@pytest.mark.parametrize(
    ("number", "spelled"),
    [
        ("0.1", "tk::constant(0.1f)"),
        ("-3.0", "tk::constant(-3.0f)"),
        ("1.0e20", "tk::constant(1e+20f)"),
        ("1.0e-60", "tk::constant(0.0f)"),
        ("1.0e60", "tk::scalar(0x7f800000 /* inf */)"),
    ],
)
def test_constants_are_float_literals(number, spelled):
    store = f"%0 = tile.constant {number} : {VECTOR}\n dst.store %0 -> d1 : {VECTOR}"
    assert f"vFloat constant = {spelled};" in statements(
        f"dst.compute 1x2 by 1x2 {{ dst.sfpu {{ {store} }} }}", "compute"
    )


@pytest.mark.parametrize(
    ("body", "thread", "tensor", "message"),
    [
        ("noc.flush", "compute", "bf16[32, 32]", "the compute thread cannot run noc.flush"),
        ("cb.zero_padding 1x1 @a[0] keep (col < 5)", "reader", "bfp8[32, 32]", "bfp8 has none"),
        ("cb.wait @a, core_x * 1000000000", "reader", "bf16[32, 32]", "an index reaches 3,000,000,000"),
    ],
)
def test_what_cannot_be_printed_is_refused(body, thread, tensor, message):
    with pytest.raises(KernelError, match=message):
        emit(one_thread(body, thread, tensor))


def test_a_users_text_stays_text():
    files = emit(scaled_product(HOSTILE_NAMES, file="a\\\n#error.tk"))
    assert all(re.fullmatch(r"\w+\.\w+", name) for name in files)
    for text in (text for name, text in files.items() if name.endswith("pp")):
        code = re.sub(r'//.*|"[^"\n]*"', "", text)
        assert "#error" not in code and "\\" not in code and "\\\n" not in text
    lines = re.findall(r"^ {4}(?:const\w* \S+|tk::Semaphore) (.*?);", files["namespace_2_reader.cpp"], re.M)
    declared = [name for line in lines for name in re.findall(r"(?:^|, )(\w+)(?: =|{)", line)]
    assert len(declared) == len(set(declared)) == 10
    assert not {"cb_wait_front", "noc_index", "v_endif", "tile"} & set(declared)


@pytest.mark.parametrize(
    ("wish", "name"),
    [
        ("x.1", "x_1"),
        ("K", "k_2"),
        ("int", "int_2"),
        ("__LINE__", "line"),
        ("1st", "the_1st"),
        ("é", "value"),
    ],
)
def test_names_are_valid_and_free(wish, name):
    assert names.identifier(wish, {"k"}) == name
