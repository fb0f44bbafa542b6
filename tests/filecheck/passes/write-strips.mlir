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

  // The last step of a product is done in strips, on top of the sum so far.
  // CHECK-LABEL: tile.program @product
  // CHECK: tile.for k to 1 sums 1
  // CHECK: tile.read @x[tr, 1] {{.*}} {stream = {{.*}}} :
  // CHECK: tile.for strip to 4
  // CHECK: tile.matmul {{.*}} -> !tile.block<1x2 bf16>
  // CHECK: tile.map add
  // CHECK-NEXT: tile.write
  tile.program @product grid 1x1 fidelity HiFi2 dst bf16 {
    %sum = tile.for k to 2 sums 1 -> !tile.block<4x2 bf16> {
      %a = tile.read @x[tr, k] via (reader first) : !tile.block<4x1 bf16>
      %b = tile.read @x[k, tc] via (reader first) : !tile.block<1x2 bf16>
      %p = tile.matmul %a, %b : !tile.block<4x1 bf16>, !tile.block<1x2 bf16> -> !tile.block<4x2 bf16>
      tile.yield %p : !tile.block<4x2 bf16>
    }
    tile.write %sum -> @y[tr, tc] via (writer first strips 4) : !tile.block<4x2 bf16>
  }

  // With nothing to compute, there is nothing to overlap.
  // CHECK-LABEL: tile.program @copy
  // CHECK-NOT: tile.for
  tile.program @copy grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[tr, tc] via (reader first) : !tile.block<4x2 bf16>
    tile.write %x -> @y[tr, tc] via (writer first strips 2) : !tile.block<4x2 bf16>
  }
}
