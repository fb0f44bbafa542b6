// RUN: tkc opt %s -p write-strips --remarks

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[128, 64]> tiled in dram
  tile.tensor @y output <bf16[128, 64]> tiled in dram

  // The ops that lead only to the write go into the loop with it.
  // ERR: `y` is finished and written in 2 strips
  // CHECK-LABEL: tile.program @in_strips
  // CHECK: tile.for strip to 2
  // CHECK-NEXT: tile.pick %x[strip * 4 + tr * 2 + tc]
  // CHECK-NEXT: tile.map exp({{.*}}) {{.*}} -> !tile.block<2x2 bf16>
  // CHECK-NEXT: tile.write {{.*}} -> @y[strip * 2 + tr, tc]
  tile.program @in_strips grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x2 bf16>
    %e = tile.map exp(%x) : !tile.block<4x2 bf16> -> !tile.block<4x2 bf16>
    tile.write %e -> @y[tr, tc] via (writer first strips 2) : !tile.block<4x2 bf16>
  }

  // With nothing to compute, there is nothing to overlap.
  // CHECK-LABEL: tile.program @copy
  // CHECK-NOT: tile.for
  tile.program @copy grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x2 bf16>
    tile.write %x -> @y[tr, tc] via (writer first strips 2) : !tile.block<4x2 bf16>
  }
}
