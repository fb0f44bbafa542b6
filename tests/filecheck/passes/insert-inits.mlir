// RUN: tkc opt %s -p insert-inits

tile.kernel @k for n150 precision default {
  // What a loop does not change is set before it.
  // CHECK-LABEL: tile.program @steady
  // CHECK: dst.startup @a, @a -> @b
  // CHECK-NEXT: dst.init_matmul @a, @a by 1x1
  // CHECK-NEXT: tile.for i
  // CHECK-NOT: {{dst.init|dst.format}}
  tile.program @steady grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    cb.buffer @b of 1 bf16
    tile.thread compute {
      tile.for i to 4 {
        dst.compute 1x1 by 1x1 { dst.matmul @a[0], @a[0] depth 1 -> d0  dst.pack d0 -> @b[0] }
      }
    }
  }

  // What it changes is set again in each iteration.
  // CHECK-LABEL: tile.program @alternating
  // CHECK: tile.for i
  // CHECK: dst.format srca @a
  // CHECK-NEXT: dst.init_unpack @a
  // CHECK-NEXT: dst.unpack @a[0]
  // CHECK-NEXT: dst.format srca @b
  // CHECK-NEXT: dst.init_unpack @b
  // CHECK-NEXT: dst.unpack @b[0]
  // CHECK-NEXT: dst.pack
  tile.program @alternating grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    cb.buffer @b of 1 bfp8
    tile.thread compute {
      tile.for i to 4 {
        dst.compute 1x1 by 1x1 { dst.unpack @a[0] -> d0  dst.unpack @b[0] -> d1  dst.pack d0 -> @a[0] }
      }
    }
  }

  // The math thread takes the SFPU back only if it may have lent it.
  // CHECK-LABEL: tile.program @lending
  // CHECK: dst.startup
  // CHECK-NEXT: dst.init_sfpu
  // CHECK-NOT: {{dst.reclaim_sfpu|dst.init_sfpu}}
  // CHECK: dst.spread d0 over rows
  // CHECK: dst.reclaim_sfpu
  // CHECK-NEXT: dst.spread d0 over cols
  // CHECK-NOT: dst.reclaim_sfpu
  tile.program @lending grid 2x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 2 bf16
    tile.thread compute {
      tile.if (core_x eq 0) {
        dst.compute 1x2 by 1x1 overlapped { dst.unpack @a[0] -> d0  dst.spread d0 over rows  dst.pack d0 -> @a[tc] }
      }
      dst.compute 1x1 by 1x1 { dst.unpack @a[0] -> d0  dst.spread d0 over cols  dst.pack d0 -> @a[0] }
      dst.compute 1x1 by 1x1 { dst.unpack @a[0] -> d0  dst.spread d0 over cols  dst.pack d0 -> @a[0] }
    }
  }
}
