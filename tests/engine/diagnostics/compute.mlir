// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: `dst.unpack` runs before `dst.startup`
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: `dst.startup` runs a second time
tile.thread compute {
  tile.for i to 2 {
    dst.startup @a, @a -> @b
  }
}

// -----
// CHECK: `dst.unpack` needs `dst.init_unpack @a` first
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: `dst.pack` needs `dst.format pack @b` first
cb.buffer @wide of 1 f32
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @wide
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// The second subblock finds what the first one left.
// CHECK: `dst.unpack` needs `dst.init_unpack @a` first
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x2 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.init_unpack @a flipped
    dst.unpack @a[0] flipped -> d1
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: accumulation is left on
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
  dst.accumulate if ()
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: tile 0 of `b` is added to before anything has written it
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.accumulate if (core_x eq 1)
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0]
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: the packer cannot add to `narrow`, which holds block floats
cb.buffer @narrow of 1 bfp8
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @narrow
  cb.wait @a, 1
  cb.reserve @narrow, 1
  dst.accumulate if ()
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @narrow[0]
  }
}

// -----
// CHECK: `dst.matmul` uses tiles 0 to 1 of `a`, but 1 are awaited
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.compute 1x1 by 1x1 {
    dst.matmul @a[tk], @a[0] depth 2 -> d0
  }
  cb.pop @a, 1
  cb.push @b, 1
}
tile.thread writer {
  cb.wait @b, 1
  cb.pop @b, 1
}

// -----
// CHECK: `wide` is unpacked directly, so it cannot feed a matmul
cb.buffer @wide of 1 f32 direct
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.matmul @wide[0], @a[0] depth 1 -> d0
  }
}

// -----
// CHECK: `dst.matmul` adds to d1, which has been a spare or a shared register
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.combine add @a[tk] depth 2 -> d0 using d1
    dst.matmul @a[0], @a[0] depth 1 -> d1
  }
}

// -----
// CHECK: `dst.pack` reads d1, which holds no value
tile.thread compute {
  dst.compute 1x2 by 1x2 {
    dst.unpack @a[tc] -> d1
    dst.unpack @a[0] -> d3 shared
    dst.pack d1 -> @b[tc]
  }
}

// -----
// CHECK: a `summed` pack finds the packer adding
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread compute {
  dst.startup @a, @a -> @b
  dst.init_unpack @a
  cb.wait @a, 1
  cb.reserve @b, 1
  dst.accumulate if (0 < 1)
  dst.compute 1x2 by 1x2 {
    dst.unpack @a[0] -> d0
    dst.pack d0 -> @b[0] summed
  }
}

// -----
// CHECK: `dst.pack` reads d1, which holds no value
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pack d1 -> @b[0]
  }
}

// -----
// CHECK: `dst.pool` needs d0 cleared
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d0
    dst.pool @a[0], @a[0] depth 1 over cols -> d0
  }
}
