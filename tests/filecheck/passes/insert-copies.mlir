// RUN: tkc opt %s -p insert-copies

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.tensor @y output <bf16[32, 32]> tiled in dram
  tile.tensor @z output <bf16[32, 32]> tiled in dram

  // A block that is only written needs no copy.
  // CHECK-LABEL: tile.program @once
  // CHECK-NOT: tile.convert
  tile.program @once grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[0, 0] via (reader first) : !tile.block<1x1 bf16>
    tile.write %x -> @y[0, 0] via (writer first) : !tile.block<1x1 bf16>
  }

  // A buffer has one consumer, so the writer cannot share this one with compute.
  // CHECK-LABEL: tile.program @twice
  // CHECK: %[[COPY:.*]] = tile.convert %x
  // CHECK-NEXT: tile.write %[[COPY]] -> @y
  // CHECK-NEXT: tile.write %e -> @z
  tile.program @twice grid 1x1 fidelity HiFi2 dst bf16 {
    %x = tile.read @x[0, 0] via (reader first) : !tile.block<1x1 bf16>
    %e = tile.map exp(%x) : !tile.block<1x1 bf16> -> !tile.block<1x1 bf16>
    tile.write %x -> @y[0, 0] via (writer first) : !tile.block<1x1 bf16>
    tile.write %e -> @z[0, 0] via (writer first) : !tile.block<1x1 bf16>
  }
}
