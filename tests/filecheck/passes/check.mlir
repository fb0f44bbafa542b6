// RUN: not tkc opt %s --split-input-file -p check
// tests/engine/diagnostics has a case for each of the checker's messages.

// CHECK: tile.kernel @sound
tile.kernel @sound for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1  noc.read 1x1 @x[0, 0] -> @a[0]  noc.read_barrier  cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1  cb.pop @a, 1 }
  }
}

// -----
// CHECK-NOT: tile.kernel
// ERR: error: {{.*}}deadlock
tile.kernel @hangs for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 2 bf16
    tile.thread reader { cb.reserve @a, 1  noc.read 1x1 @x[0, 0] -> @a[0]  noc.read_barrier  cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 2  cb.pop @a, 2 }
  }
}
