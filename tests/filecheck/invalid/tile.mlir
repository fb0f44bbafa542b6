// RUN: not tkc opt %s --split-input-file

// ERR: error: {{.*}}a stored tensor has fixed sizes
tile.tensor @x input <bf16[i of 64]> tiled in dram

// -----
// ERR: error: {{.*}}only a vector can be flat
tile.tensor @x input <bf16[4, 4]> flat in dram

// -----
// ERR: error: {{.*}}the target must be one of n150
tile.kernel @k for e75 precision default { }

// -----
// ERR: error: {{.*}}DST holds f32 or bf16
tile.program @p grid 1x1 fidelity HiFi2 dst bfp8 { }

// -----
// ERR: error: {{.*}}the grid has no cores
tile.program @p grid 0 x1 fidelity HiFi2 dst bf16 { }

// -----
// ERR: error: {{.*}}threads do not nest
tile.thread reader { tile.thread writer { } }

// -----
// ERR: error: {{.*}}each result needs one yielded value
%r = tile.for k to 2 -> !tile.block<1x1 f32> { }

// -----
// ERR: error: {{.*}}a panel holds every block yielded
%a = tile.constant 0.0 : !tile.block<1x1 f32>
%r = tile.for k to 3 -> !tile.block<2x1 f32> { tile.yield %a : !tile.block<1x1 f32> }

// -----
// ERR: error: {{.*}}a sum has its terms' shape
%a = tile.constant 0.0 : !tile.block<1x1 f32>
%r = tile.for k to 2 sums 1 -> !tile.block<2x1 f32> { tile.yield %a : !tile.block<1x1 f32> }

// -----
// ERR: error: {{.*}}positions are i32
%r = tile.iota d.0 : !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}the value must be linear in the lanes
%r = tile.iota row mod 2 : !tile.block<1x1 i32>

// -----
// ERR: error: {{.*}}there is no function `cosh`
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.map cosh(%a) : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}`add` takes f32, f32
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.map add(%a) : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}an operand does not broadcast to the result
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.map exp(%a) : !tile.tensor<f32[4]> -> !tile.tensor<f32[4, 8]>

// -----
// ERR: error: {{.*}}the shapes do not agree
%a = tile.constant 0.0 : !tile.block<1x2 f32>
%r = tile.matmul %a, %a : !tile.block<1x2 f32>, !tile.block<1x2 f32> -> !tile.block<1x2 f32>

// -----
// ERR: error: {{.*}}operands have rank 2 or more
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.matmul %a, %a : !tile.tensor<f32[4]>, !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}the FPU multiplies floats only
%a = tile.constant 0.0 : !tile.tensor<i32[4]>
%r = tile.matmul %a, %a : !tile.tensor<i32[4]>, !tile.tensor<i32[4]> -> !tile.tensor<i32[4]>

// -----
// ERR: error: {{.*}}a conversion keeps the shape
%a = tile.constant 0.0 : !tile.block<1x2 f32>
%r = tile.convert %a : !tile.block<1x2 f32> -> !tile.block<2x1 f32>

// -----
// ERR: error: {{.*}}`to_int` and `to_float` convert
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.convert %a : !tile.tensor<f32[4]> -> !tile.tensor<i32[4]>

// -----
// ERR: error: {{.*}}the value does not fit the index
%a = tile.constant 0.0 : !tile.tensor<f32[4, 4]>
tile.store %a -> @y[0] : !tile.tensor<f32[4, 4]>

// -----
// ERR: error: {{.*}}each axis needs one index
%a = tile.constant 0.0 : !tile.tensor<f32[4, 4]>
%r = tile.view %a[d.0] : !tile.tensor<f32[4, 4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}a view keeps the dtype
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.view %a[d.0] : !tile.tensor<f32[4]> -> !tile.tensor<i32[4]>

// -----
// ERR: error: {{.*}}the piece does not fit
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.insert %a into %a at [1] step [1] : !tile.tensor<f32[4]>, !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}reduced axes stay, with size 1
%a = tile.constant 0.0 : !tile.tensor<f32[4, 4]>
%r = tile.reduce add(%a) over [0] : !tile.tensor<f32[4, 4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}the axes are not valid
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.reduce add(%a) over [1] : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}indices are i32
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.gather %a[%a] : !tile.tensor<f32[4]>, !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>

// -----
// ERR: error: {{.*}}the size is a power of two from 32 up
%r = tile.hadamard : !tile.tensor<bf16[96, 96]>

// -----
// ERR: error: {{.*}}a parallel loop carries nothing
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.loop parallel i in 2 from %a : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]> { }

// -----
// ERR: error: {{.*}}the index counts tiles
%r = tile.read @x[row, 0] via (reader first) : !tile.block<1x1 f32>

// -----
// ERR: error: {{.*}}a block float has no single elements
%r = tile.read_elements @x[row, col] via (reader first) -> !tile.block<1x1 bfp8>

// -----
// ERR: error: {{.*}}the shape stays the same
%a = tile.constant 0.0 : !tile.block<1x2 f32>
%r = tile.flip %a : !tile.block<1x2 f32> -> !tile.block<2x1 f32>

// -----
// ERR: error: {{.*}}`row * 2 < 5` is not a limit on the lanes
%a = tile.constant 0.0 : !tile.block<1x1 f32>
%r = tile.mask %a keep (row * 2 < 5) else 0.0 : !tile.block<1x1 f32> -> !tile.block<1x1 f32>

// -----
// ERR: error: {{.*}}the combined side is one tile long
%a = tile.constant 0.0 : !tile.block<1x2 f32>
%r = tile.combine add(%a) over cols : !tile.block<1x2 f32> -> !tile.block<1x2 f32>

// -----
// ERR: error: {{.*}}the packer only adds, over cols
%a = tile.constant 0.0 : !tile.block<1x2 f32>
%r = tile.combine maximum(%a) over cols packed : !tile.block<1x2 f32> -> !tile.block<1x1 f32>

// -----
// ERR: error: {{.*}}the results are what is yielded
%a = tile.constant 0.0 : !tile.block<1x1 f32>
%r = tile.group by 1x1 -> !tile.block<1x2 f32> { tile.yield %a : !tile.block<1x1 f32> }

// -----
// ERR: error: {{.*}}expected a block, not !tile.tensor
%a = tile.constant 0.0 : !tile.tensor<f32[4]>
%r = tile.flip %a : !tile.tensor<f32[4]> -> !tile.tensor<f32[4]>
