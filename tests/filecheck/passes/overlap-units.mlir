// RUN: tkc opt %s -p overlap-units

tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst f32 {
    cb.buffer @a of 8 bf16
    cb.buffer @b of 8 f32

    // CHECK: dst.compute 1x8 by 1x1 overlapped {
    dst.compute 1x8 by 1x1 {
      dst.matmul @a[tk], @a[tk] depth 8 -> d0
      dst.spread d0 over cols
      dst.pack d0 -> @b[tc]
    }

    // One visit has nothing to run beside.
    // CHECK: dst.compute 1x1 by 1x1 {
    dst.compute 1x1 by 1x1 {
      dst.matmul @a[tk], @a[tk] depth 8 -> d0
      dst.spread d0 over cols
      dst.pack d0 -> @b[tc]
    }

    // The pack thread cannot hand DST back for more products.
    // CHECK: dst.compute 1x8 by 1x1 {
    dst.compute 1x8 by 1x1 {
      dst.unpack @a[tc] -> d0
      dst.spread d0 over cols
      dst.matmul @a[tk], @a[tk] depth 8 -> d0
      dst.pack d0 -> @b[tc]
    }

    // Here the packer has more to do than the unpacker.
    // CHECK: dst.compute 1x8 by 1x1 {
    dst.compute 1x8 by 1x1 {
      dst.unpack @a[tc] -> d0
      dst.spread d0 over cols
      dst.pack d0 -> @b[tc]
      dst.pack d0 -> @b[tc]
    }
  }

  // CHECK-LABEL: tile.program @largest
  // CHECK: cb.reserve @s_maximum, 4
  // CHECK: dst.matmul
  // CHECK-NEXT: dst.pack d0 merged maximum.unguarded -> @s_maximum[tr * 2 + (tc floordiv 4)]
  // CHECK: cb.wait @s_maximum, 4
  // CHECK: dst.combine maximum.unguarded @s_maximum[tr * 2 + tk] depth 2
  tile.program @largest grid 1x1 fidelity HiFi3 dst f32 {
    cb.buffer @a of 8 bf16
    cb.buffer @s of 16 f32
    cb.buffer @m of 2 f32
    dst.compute 2x8 by 1x4 {
      dst.matmul @a[tk], @a[tc] depth 4 -> d0
      dst.pack d0 -> @s[tr * 8 + tc]
    }
    dst.compute 2x1 by 1x1 {
      dst.combine maximum.unguarded @s[tr * 8 + tk] depth 8 -> d0 using d1 to d3
      dst.pack d0 -> @m[tr]
    }
  }
}
