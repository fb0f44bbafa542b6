// CHECK: proved
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@w[1], @z[]) for (@w[0], @y[])
}

// -----
// CHECK: `w` has no slice [2]
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@w[2]) for (@w[0])
}

// -----
// CHECK: `wide` is not stored as `w` is
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@wide[]) for (@w[])
}

// -----
// CHECK: `q` gives one tensor in place of two
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@y[]) for (@w[])
}

// -----
// CHECK: `y` is written, so neither a slice nor an input can replace it
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@z[], @w[]) for (@w[], @y[])
}

// -----
// CHECK: `w` must be replaced by one tensor of the kernel
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@w[1], @z[0]) for (@w[0], @w[1])
}

// -----
// CHECK: tile [0, 0, 0] of `t` is read before it is written
tile.kernel @k for n150 precision default {
  tile.tensor @w input <bf16[2, 32, 32]> tiled in dram
  tile.tensor @wide input <f32[2, 32, 32]> tiled in dram
  tile.tensor @y inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @z inout <bf16[2, 32, 32]> tiled in dram
  tile.tensor @t temporary <bf16[2, 32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 1 bf16
    tile.thread reader { cb.reserve @a, 1 noc.read 1x1 @w[0, 0, 0] -> @a[0] noc.read_barrier cb.push @a, 1 }
    tile.thread writer { cb.wait @a, 1 noc.write 1x1 @a[0] -> @y[0, 0, 0] noc.write_barrier cb.pop @a, 1 }
  }
  tile.launch @q = @p with (@t[]) for (@w[])
}
