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
}
