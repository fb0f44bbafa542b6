// CHECK: `p` needs 1,449,984 bytes of L1, and there are 1,393,312
// CHECK: note: `big` takes 1,433,600
cb.buffer @big of 700 bf16

// -----
// CHECK: bytes of L1
// CHECK: note: `held` takes 1,048,576
tile.tensor @held input <bf16[4096, 8192]> tiled in l1
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 200 bf16
}

// -----
// CHECK: bytes of DRAM, and there are 12,884,901,888
tile.tensor @huge input <f32[65536, 65536]> tiled in dram
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
}

// -----
// CHECK: `p` needs 9 columns of cores, and there are 8
tile.program @p grid 9x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
}

// -----
// CHECK: `s` is sharded over cores that n150 does not have
tile.tensor @s input <bf16[64, 64]> tiled in shards 1x1 on 9x1
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
}

// -----
// CHECK: the shards of `s` do not hold all of it
tile.tensor @s input <bf16[64, 64]> tiled in shards 1x1 on 2x1
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
}

// -----
// CHECK: `d` overlaps `c` in L1
// CHECK: help: its offset must be at least 4096
cb.buffer @c of 2 bf16 offset 0
cb.buffer @d of 2 bf16 offset 2048

// -----
// CHECK: the offset of `c` is not a multiple of 32
cb.buffer @c of 2 bf16 offset 16

// -----
// CHECK: `c` has the number 32, and the last is 31
cb.buffer @c of 2 bf16 number 32

// -----
// CHECK: `t` has the same number as `s`
semaphore.declare @s number 1
semaphore.declare @t number 1

// -----
// CHECK: `p` needs 12 bf16 DST slots, and there are 8
tile.thread compute {
  dst.compute 1x4 by 1x4 {
    dst.unpack @a[tc] -> d2
  }
}

// -----
// CHECK: `p` needs 9 vector registers, and there are 8
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.sfpu {
      %0 = dst.load d0 : !tile.vector<f32>
      %1 = dst.load d0 : !tile.vector<f32>
      %2 = dst.load d0 : !tile.vector<f32>
      %3 = dst.load d0 : !tile.vector<f32>
      %4 = dst.load d0 : !tile.vector<f32>
      %5 = dst.load d0 : !tile.vector<f32>
      %6 = dst.load d0 : !tile.vector<f32>
      %7 = dst.load d0 : !tile.vector<f32>
      %8 = dst.load d0 : !tile.vector<f32>
      dst.store %0 -> d0 : !tile.vector<f32>
      dst.store %1 -> d0 : !tile.vector<f32>
      dst.store %2 -> d0 : !tile.vector<f32>
      dst.store %3 -> d0 : !tile.vector<f32>
      dst.store %4 -> d0 : !tile.vector<f32>
      dst.store %5 -> d0 : !tile.vector<f32>
      dst.store %6 -> d0 : !tile.vector<f32>
      dst.store %7 -> d0 : !tile.vector<f32>
      dst.store %8 -> d0 : !tile.vector<f32>
    }
  }
}
