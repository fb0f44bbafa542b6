// RUN: tkc opt %s -p fetch-integers

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[320, 32]> tiled in dram
  tile.tensor @pos input <i32[2]> tiled in dram
  tile.tensor @table input <i32[2, 40]> tiled in dram
  tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @x of 1 bf16
    // CHECK: cb.buffer @pos_integers of 1 i32
    // CHECK: cb.buffer @table_integers of 2 i32

    // A short vector is read by each core, and anything larger by one for all.
    // CHECK: tile.thread reader
    // CHECK: noc.read 1x1 @pos[0, 0] pieces [0] bytes 64 -> @pos_integers[0]
    // CHECK: noc.multicast 2 of @table_integers[0]
    // CHECK: cb.integers @table in @table_integers, 2
    // CHECK: cb.integers @pos in @pos_integers, 1
    tile.thread reader {
      tile.for j to clamp(@pos[core_x of 2], 0, 40) {
        cb.reserve @x, 1
        noc.read 1x1 @x[clamp(@table[core_x * 40 + j of 80], 0, 9), 0] -> @x[0]
        noc.read_barrier
        cb.push @x, 1
      }
    }
    // CHECK: tile.thread compute
    // CHECK-NEXT: cb.integers @pos in @pos_integers, 1
    // CHECK-NEXT: tile.for
    tile.thread compute {
      tile.for j to clamp(@pos[core_x of 2], 0, 40) {
        cb.wait @x, 1
        cb.pop @x, 1
      }
    }
  }
}
