"""Compare the cycles and registers in dialects/functions.py with what the SFPI compiler emits.

    python benchmarks/sfpu_cycles.py SFPI_DIRECTORY    # the one that holds compiler/ and include/

Cycles are modelled from Wormhole's instructions: one each, NOPs included, and two for a swap. They are
counted with operands that die at the call. Registers are counted with operands that outlive it, on both
chips, and each routine is then compiled again with all the registers that the table leaves it filled. The
loops that tkc generates for some examples are compiled too, and must not be slower than the model says.
"""

import re
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from tkc.backends.tensix.emit import emit
from tkc.base.formats import DType
from tkc.dialects import dst
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.dst import routines
from tkc.dialects.dst.largest import LARGEST_CYCLES
from tkc.dialects.dst.scans import SCAN_CYCLES
from tkc.dialects.dst.vector_loop import ENTRY_CYCLES, LANE_CYCLES, Extent
from tkc.dialects.forms import Function, Routine
from tkc.dialects.functions import FORMS
from tkc.dialects.records import Axis
from tkc.frontends.tk import parse, read_text
from tkc.runtime.driver import Options, compile_job, prepare

REGISTERS = 8
WORMHOLE, BLACKHOLE = "tt-wh-tensix", "tt-bh-tensix"

# tt-metal's flags, less the replay optimisation, which hides repeated instructions.
FLAGS = (
    "-std=c++17 -O3 -ffast-math -fno-finite-math-only -fsigned-zeros -fno-associative-math -fno-exceptions "
    "-fno-ipa-icf -mno-tt-tensix-optimize-replay"
)

# All that the library takes from tt-metal, so that only its own instructions are counted.
LLK = """
namespace ckernel { extern volatile uint32_t instrn_buffer[]; }
constexpr bool DST_ACCUM_MODE = true;
inline void _llk_math_eltwise_sfpu_start_(uint32_t) {}
inline void _llk_math_eltwise_sfpu_done_() {}
enum class SfpuType { unused };
template <SfpuType> void _llk_math_eltwise_unary_sfpu_init_() {}
#define MATH(...) __VA_ARGS__
#define PACK(...)
#define ALWI inline
"""

_TAKE = routines.TAKE_ROWS_CYCLES
TILE_ROUTINES = {
    **{
        f"fold_{axis}<tk::op::{name.replace('.', '_')}>(0)": routines.fold_cycles(name, axis)
        for axis in Axis
        for name in ("add", "maximum", "maximum.unguarded")
    },
    **{f"spread_{axis}(0)": cycles for axis, cycles in routines.SPREAD_CYCLES.items()},
    "fold_cols<tk::op::maximum_unguarded, 32, 1>(0)": routines.fold_cycles("maximum.unguarded", Axis.COLS)
    + routines.merge_cycles("maximum.unguarded", 1)
    - routines.merge_cycles("maximum.unguarded", 0),
    "fold_cols<tk::op::add, 4>(0)": routines.fold_cycles("add", Axis.COLS, Extent(1)),
    "mask<1, 0>(0, 1 + n % 32, 0)": routines.MASK_CYCLES["rows"],
    "mask<0, 1>(0, 1 + n % 32, 0)": routines.MASK_CYCLES["cols"],
    "choose<1, 0, 1, 0>(0, n)": routines.MASK_CYCLES["rows"] + 32,
    "choose<0, 1, 1, 0>(0, n)": routines.MASK_CYCLES["cols"] + 32,
    "mask<32, 1>(0, 1 + n % 32, 0)": routines.MASK_CYCLES["both"],
    "take_rows<1, 0, 1, 0>(0)": _TAKE["call"] + 8 * _TAKE["strip"] + 32 * _TAKE["row"],
    "take_rows<1, 0, 2, 9>(0)": _TAKE["call"] + 6 * _TAKE["strip"] + 12 * _TAKE["row"],
    "take_rows<1, 0, 1>(0, n)": _TAKE["call"] + _TAKE["at run time"],
    "spread_row<1, 0>(0, n)": _TAKE["spread"],
    "merge_rows<0, 1>(0)": LARGEST_CYCLES["network"],
    "mirror_negatives(0)": LARGEST_CYCLES["mirror"],
    "fill(0, n)": routines.FILL_CYCLES,
    "join_rows(0)": _TAKE["join"],
    "join_rows_verbatim(0)": _TAKE["join"],
    "combine<tk::op::add, 1>(0)": routines.merge_cycles("add", 1),
    "combine<tk::op::maximum, 1, 2, 3>(0)": routines.merge_cycles("maximum", 3),
}

EXAMPLES = Path(__file__).parents[1] / "examples"
LOOPS_OF: list[tuple[str, dict[str, int]]] = [
    *((name, {}) for name in ("softmax", "layernorm", "attention", "swiglu", "adamw", "saxpy")),
    *(("layernorm", {"M": 1}), ("softmax", {"M": 12}), ("swiglu", {"M": 8}), ("layernorm", {"N": 10})),
]
MOST_OPTIMISM = 0.02
"""How much longer a compiled loop may be than the model says."""
MOST_PESSIMISM = 0.08
"""A maximum is given the cost that it has in the worst of the routines that use it."""
MOST_CAUTION = 3
"""A test for NaN is given one cost, though it may fill a routine's waits."""


def assemble(sfpi: Path, cpu: str, bodies: list[str]) -> list[list[str]]:
    """The instructions of each body, compiled as a function of its own."""
    source = '#include "tk_math.h"\n#include "tk_rearrange.h"\n#include "tk_product.h"\n'
    source += '#include "tk_largest.h"\n'
    source += "using sfpi::vFloat, sfpi::vInt;\n" + "".join(
        f'extern "C" void probe{index}(uint32_t n) {{ {body} }}\n' for index, body in enumerate(bodies)
    )
    with tempfile.TemporaryDirectory() as stubs:
        Path(stubs, "llk_math_eltwise_unary_sfpu.h").write_text(LLK)
        Path(stubs, "api/compute").mkdir(parents=True)
        Path(stubs, "api/compute/common.h").touch()
        includes = [stubs, sfpi / "include", files("tkc.backends.tensix") / "include"]
        command = [str(sfpi / "compiler/bin/riscv-tt-elf-g++"), f"-mcpu={cpu}", *FLAGS.split()]
        command += [
            *(f"-I{path}" for path in includes),
            "-Dnoinline=always_inline",
            "-Dnoipa=always_inline",
            "-Wno-attributes",
        ]
        command += ["-S", "-o-", "-xc++", "-"]
        text = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    targets = set(re.findall(r"[,\t](\.L\d+)$", text, re.MULTILINE))
    text = re.sub(r"^(\.L\d+):$", lambda m: f"\tloop {m[1]}" * (m[1] in targets), text, flags=re.MULTILINE)
    listings = dict(re.findall(r"^probe(\d+):$(.*?)\.size", text, re.MULTILINE | re.DOTALL))
    return [re.findall(r"^\t(?!ret)(\w.*)", listings[str(i)], re.MULTILINE) for i in range(len(bodies))]


def cycles(instructions: list[str]) -> int:
    return sum(2 if line.startswith("SFPSWAP") else 1 for line in instructions if not line.startswith("loop"))


def registers(instructions: list[str]) -> int:
    return len(set(re.findall(r"\bL[0-7]\b", " ".join(instructions))))


def probe(function: Function, routine: Routine, *, keep: bool, bystanders: int = 0) -> str:
    """Loads the operands and the bystanders, calls the routine, and stores what is to outlive it."""
    dtypes = [*function.operands, *[DType.F32] * bystanders]
    loads = [f"auto v{i} = tk::load{'_int' * (dtype == DType.I32)}({i});" for i, dtype in enumerate(dtypes)]
    call = f"tk::write(0, {routine.spelling.format('v0', 'v1', 'v2')});"
    stores = [f"tk::write({i + 1}, v{i});" for i in range(len(dtypes)) if keep]
    return " ".join([*loads, call, *stores])


def executed_cycles(listing: list[str]) -> int:
    """Each loop that is left rolled counts down from a constant."""
    labels = {line.split()[1]: n for n, line in enumerate(listing) if line.startswith("loop")}
    loops = [
        (labels[target], n) for n, line in enumerate(listing) if (target := line.split(",")[-1]) in labels
    ]
    times = [1] * len(listing)
    for first, last in loops:
        counter = listing[last].split()[1].split(",")[0]
        starts = (re.fullmatch(rf"li\s+{counter},(\d+)", line) for line in reversed(listing[:first]))
        steps = (re.fullmatch(rf"addi\s+{counter},{counter},-(\d+)", line) for line in listing[first:last])
        trips = int(next(filter(None, starts))[1]) // int(next(filter(None, steps))[1])
        times[first : last + 1] = [count * trips for count in times[first : last + 1]]
    return sum(count * cycles([line]) for count, line in zip(times, listing, strict=True))


def compare_loops(sfpi: Path) -> bool:
    """Prints the cycles of a tile in each vector loop that is generated for some of the examples."""
    rows: dict[str, tuple[str, float]] = {}
    for name, dims in LOOPS_OF:
        job = prepare(
            parse(read_text(EXAMPLES / f"{name}.tk")), Options(defines=dims, disabled=("plan", "check"))
        )
        module = compile_job(job).module
        sources = "".join(text for path, text in emit(module).items() if "compute" in path)
        loops = re.findall(r"(?:MATH|PACK)\(\((tk::for_.*?\}(?:, \S+f)*\))\)\);", sources, re.DOTALL)
        steps = [op for op in ops_in(module, dst.SfpuOp) if op.fill is None]
        for op, loop in zip(steps, loops, strict=True):
            body = re.sub(r"\b(tile|tr|tc|\w+_bits)\b", "n", loop) + ";"
            rows[body] = f"{name}: {label_of(op)}", op.tile_cycles() * op.loop.tiles
    agree = True
    for (name, stated), listing in zip(rows.values(), assemble(sfpi, WORMHOLE, list(rows)), strict=True):
        counted = executed_cycles(listing) + ENTRY_CYCLES
        agree &= counted <= stated * (1 + MOST_OPTIMISM)
        print(f"{name:36}{stated:7}{counted:9}")
    return agree


def compare_pairs(sfpi: Path) -> bool:
    pairs = [form.routine.pair for form in FORMS.values() if form.routine.pair]
    body = "auto [a, b] = {}; tk::write(0, a); tk::write(1, b);"
    loads = [f"tk::load({slot})" for slot in range(4)]
    probes = [body.format(pair.spelling.format(*loads)) for pair in pairs]
    agree = True
    for pair, listing in zip(pairs, assemble(sfpi, WORMHOLE, probes), strict=True):
        counted, needed = cycles(listing) - pair.spelling.count("{") - 2, registers(listing)
        agree &= counted == pair.cycles and needed <= pair.registers
        print(f"{pair.spelling.format(*'abcd'):36}{pair.cycles:7}{counted:9}{pair.registers:7}{needed:9}")
    return agree


def compare_lanes(sfpi: Path) -> bool:
    values = ("tk::load_int(0)", "tk::lane_row(vector)", "tk::lane_col(vector)")
    loops = [f"tk::for_each_vector(0, [](uint32_t vector) {{ tk::store_int(0, {v}); }});" for v in values]
    listings = assemble(sfpi, WORMHOLE, loops)
    starts = [next(n for n, line in enumerate(each) if line.startswith("loop")) for each in listings]
    load, *lanes = (cycles(listing[start:]) for listing, start in zip(listings, starts, strict=True))
    lane = max(lanes) - load + 1
    print(f"{'lane_row, lane_col':36}{LANE_CYCLES:7}{lane:9}")
    return lane == LANE_CYCLES


def compare_butterflies(sfpi: Path) -> bool:
    stated = routines.BUTTERFLIES_CYCLES
    listings = assemble(sfpi, WORMHOLE, [f"tk::butterflies<{radix}>(0);" for radix in stated])
    counted = [ENTRY_CYCLES + executed_cycles(each) for each in listings]
    for radix, count in zip(stated, counted, strict=True):
        print(f"{f'butterflies<{radix}>':36}{stated[radix]:7}{count:9}")
    return all(
        count <= stated[radix] * (1 + MOST_OPTIMISM) for radix, count in zip(stated, counted, strict=True)
    )


def compare_multiply(sfpi: Path) -> bool:
    (listing,) = assemble(sfpi, WORMHOLE, ["tk::multiply<0, 1, 2>(0, n);"])
    start = next(n for n, line in enumerate(listing) if line.startswith("loop"))
    counted = {"call": ENTRY_CYCLES + cycles(listing[:start]), "term": cycles(listing[start:])}
    for part, count in counted.items():
        print(f"{f'multiply, each {part}':36}{routines.MULTIPLY_CYCLES[part]:7}{count:9}")
    return counted == routines.MULTIPLY_CYCLES


def compare_scan(sfpi: Path) -> bool:
    """A running sum, in which each row has a load, an addition and a store. A second state adds a copy."""
    step = "vFloat next = state + tk::load(0, row); tk::store(0, row, next); state = next;"
    loop = f"tk::for_each_row(n, [&](uint32_t row) {{ {step} }});"
    (listing,) = assemble(sfpi, WORMHOLE, [f"tk::in_rows(0, [&] {{ vFloat state = tk::load(1); {loop} }});"])
    start = next(n for n, line in enumerate(listing) if line.startswith("loop"))
    end = max(n for n, line in enumerate(listing) if line.endswith(listing[start].split()[1]))
    counted = ENTRY_CYCLES + cycles(listing[:start]), cycles(listing[start : end + 1])
    stated = (
        SCAN_CYCLES["call"],
        SCAN_CYCLES["row"] + 2 * SCAN_CYCLES["move"] + FORMS["add"].routine.cycles,
    )
    for part, table, count in zip(("call", "row"), stated, counted, strict=True):
        print(f"{f'scan, each {part}':36}{table:7}{count:9}")
    return counted == stated


def main(sfpi: Path) -> int:
    rows = {name: (form.function, form.routine) for name, form in FORMS.items()}
    dying = assemble(sfpi, WORMHOLE, [probe(*row, keep=False) for row in rows.values()])
    kept = [probe(*row, keep=True) for row in rows.values()]
    listings = zip(dying, assemble(sfpi, WORMHOLE, kept), assemble(sfpi, BLACKHOLE, kept), strict=True)
    agree = True
    print(f"{'':36}{'cycles':>16}{'registers':>16}\n{'':36}" + f"{'table':>7}{'compiler':>9}" * 2)
    for (name, (function, routine)), (alone, *chips) in zip(rows.items(), listings, strict=True):
        counted = executed_cycles(alone) - len(function.operands) - 1
        needed = max(registers(chip) for chip in chips)
        agree &= counted <= routine.cycles <= counted + MOST_CAUTION and needed <= routine.registers
        print(f"{name:36}{routine.cycles:7}{counted:9}{routine.registers:7}{needed:9}")
    tiles = assemble(sfpi, WORMHOLE, [f"tk::{call};" for call in TILE_ROUTINES])
    for (call, stated), listing in zip(TILE_ROUTINES.items(), tiles, strict=True):
        agree &= -MOST_PESSIMISM <= (cycles(listing) + ENTRY_CYCLES) / stated - 1 <= MOST_OPTIMISM
        print(f"{call:36}{stated:7}{cycles(listing) + ENTRY_CYCLES:9}")
    agree &= min(
        [
            each(sfpi)
            for each in (
                compare_pairs,
                compare_lanes,
                compare_butterflies,
                compare_multiply,
                compare_scan,
                compare_loops,
            )
        ]
    )
    crowded = [probe(f, r, keep=True, bystanders=REGISTERS - r.registers) for f, r in rows.values()]
    for cpu in (WORMHOLE, BLACKHOLE):
        assemble(sfpi, cpu, crowded)
    print("Every routine compiles with the other registers full.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
