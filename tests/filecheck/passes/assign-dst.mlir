// RUN: tkc opt %s -p assign-dst

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[128, 128]> tiled in dram
  tile.tensor @y output <bf16[128, 128]> tiled in dram

  // A product and what follows it share one visit to DST, which holds 8 bf16 tiles.
  // CHECK-LABEL: tile.program @after
  // CHECK: tile.group by 2x4
  // CHECK-NEXT: tile.matmul
  // CHECK-NEXT: tile.map exp
  // CHECK-NEXT: tile.yield
  tile.program @after grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x4 bf16>
    %p = tile.matmul %x, %x : !tile.block<4x4 bf16>, !tile.block<4x4 bf16> -> !tile.block<4x4 bf16>
    %e = tile.map exp(%p) : !tile.block<4x4 bf16> -> !tile.block<4x4 bf16>
    tile.write %e -> @y[tr, tc] via (writer first) : !tile.block<4x4 bf16>
  }

  // A product's operands come from buffers, and a 32-bit DST holds half as many tiles.
  // CHECK-LABEL: tile.program @before
  // CHECK: tile.group by 1x4
  // CHECK-NEXT: tile.map exp
  // CHECK: tile.group by 2x2
  // CHECK-NEXT: tile.matmul
  tile.program @before grid 1x1 fidelity HiFi2 dst f32 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x4 bf16>
    %e = tile.map exp(%x) : !tile.block<4x4 bf16> -> !tile.block<4x4 bf16>
    %p = tile.matmul %e, %x : !tile.block<4x4 bf16>, !tile.block<4x4 bf16> -> !tile.block<4x4 bf16>
    tile.write %p -> @y[tr, tc] via (writer first) : !tile.block<4x4 bf16>
  }

  // An operand of one tile is not unpacked again for each subblock.
  // CHECK-LABEL: tile.program @stays
  // CHECK: tile.group by 1x2 preloads
  tile.program @stays grid 1x1 fidelity HiFi2 dst f32 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x4 bf16>
    %s = tile.read @x[0, 0] via (reader first) : !tile.block<1x1 bf16>
    %p = tile.map mul(%x, %s) : !tile.block<4x4 bf16>, !tile.block<1x1 bf16> -> !tile.block<4x4 bf16>
    tile.write %p -> @y[tr, tc] via (writer first) : !tile.block<4x4 bf16>
  }

  // A side of 7 tiles has no good divisor, so the edge cuts its last subblock short.
  // CHECK-LABEL: tile.program @edge
  // CHECK: tile.group by 1x4
  tile.program @edge grid 1x1 fidelity HiFi2 dst f32 {
    %a = tile.read @x[tr, tc] via (reader first) : !tile.block<1x4 bf16>
    %b = tile.read @x[tr, tc] via (reader first) : !tile.block<4x7 bf16>
    %p = tile.matmul %a, %b : !tile.block<1x4 bf16>, !tile.block<4x7 bf16> -> !tile.block<1x7 bf16>
    tile.write %p -> @y[tr, tc] via (writer first) : !tile.block<1x7 bf16>
  }
}
