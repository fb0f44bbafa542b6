// RUN: not tkc opt %s --split-input-file

// ERR: error: {{.*}}a rectangle is [x0, y0, x1, y1]
noc.multicast 1 of @a[0] to [0, 1] count 1

// -----
// ERR: error: {{.*}}there is no tensor @x
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    noc.read 1x1 @x[0, 0] -> @a[0]
  }
}

// -----
// ERR: error: {{.*}}@x takes 2 indices
tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    noc.read 1x1 @x[0] -> @a[0]
  }
}

// -----
// ERR: error: {{.*}}a buffer takes one index
tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    noc.write 1x1 @a[0, 0] -> @x[0, 0]
  }
}

// -----
// ERR: error: {{.*}}expected a size such as 4x8
noc.read 4 @x[0, 0] -> @a[0]

// -----
// ERR: error: {{.*}}division by zero
noc.read 1x1 @x[tr floordiv 0, 0] -> @a[0]

// -----
// ERR: error: {{.*}}`pieces` and `bytes` go together
noc.read 1x1 @x[0, 0] pieces [0] -> @a[0]

// -----
// ERR: error: {{.*}}a gather has either a table or scratch
noc.gather 1x1 @x[col, row] -> @a[0]

// -----
// ERR: error: {{.*}}each look-up has a size above 0
noc.gather 1x1 @x[lookup.0, row] with (@at[0]) below [4, 4] -> @a[0] through @b

// -----
// ERR: error: {{.*}}each side of `lanes` divides 32
noc.gather 1x1 @x[col, row] lanes 3x32 -> @a[0] through @b
