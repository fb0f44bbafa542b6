// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `a` has more than one pusher: the reader and writer threads
// CHECK: note: the reader thread uses it here
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}

// -----
// CHECK: `a` has more than one popper
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
  cb.wait @a, 1
  cb.pop @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `noc.read` uses tiles 0 to 1 of `a`, but 1 are reserved
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x2 @x[0, tc] -> @a[tc]
}

// -----
// CHECK: `noc.write` uses tiles -1 to -1 of `a`, but 1 are awaited
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[-1] -> @y[0, core_x]
}

// -----
// CHECK: a push of 1 tiles to `a`, with 0 reserved
tile.thread reader {
  cb.push @a, 1
}

// -----
// CHECK: a pop of 1 tiles from `a`, with 0 awaited
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.pop @a, 1
}

// -----
// CHECK: a window of -1 tiles
tile.thread reader {
  cb.reserve @a, core_x - 1
}

// -----
// CHECK: tile 1 of `a` is pushed before anything has written it
tile.thread reader {
  cb.reserve @a, 2
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 2
}

// -----
// Tiles that a clipped read skips count as written.
// CHECK: proved
tile.thread reader {
  cb.reserve @a, 2
  noc.read 1x2 @x[0, tc + 3] clipped -> @a[tc]
  noc.read_barrier
  cb.push @a, 2
}
tile.thread writer {
  cb.wait @a, 2
  cb.pop @a, 2
}

// -----
// CHECK: a window of 4 tiles at slot 1 crosses the end of `a`, which holds 4
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
  cb.reserve @a, 4
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `cb.push` uses tiles of `a` while a `noc.read` may still be writing them
// CHECK: help: put `noc.read_barrier`
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  cb.push @a, 1
  noc.read_barrier
}

// -----
// CHECK: `cb.zero_padding` uses tiles of `a` while a `noc.read` may still be writing them
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  cb.zero_padding 1x1 @a[0] keep (col < 3)
}

// -----
// CHECK: tile 0 of `a` is padded before anything has written it
tile.thread reader {
  cb.reserve @a, 1
  cb.zero_padding 1x1 @a[0] keep (col < 3)
}

// -----
// CHECK: two tiles are read into one slot of `a`
tile.thread reader {
  cb.reserve @a, 2
  noc.read 2x1 @x[tr, 0] -> @a[tc]
}

// -----
// CHECK: tiles of `a` are popped while a write may still be reading them
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, core_x]
  cb.pop @a, 1
  noc.write_barrier
}

// -----
// CHECK: may end with this `noc.write` unfinished
// CHECK: help: add `noc.write_barrier`
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, core_x]
  noc.flush
  cb.pop @a, 1
}

// -----
// CHECK: may end with this `noc.read` unfinished
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
}

// -----
// CHECK: 1 reserved tiles of `a` are never pushed
tile.thread reader {
  cb.reserve @a, 1
}

// -----
// CHECK: 1 tiles pushed to `a` are never popped
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}

// -----
// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  noc.gather 1x1 @x[col, row] -> @a[0] through @b
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `b` is a gather's scratch, so it cannot be a queue too
tile.thread reader {
  noc.gather 1x1 @x[col, row] -> @a[0] through @b
  cb.reserve @b, 1
}

// -----
// CHECK: a gather's scratch needs 8192 bytes
cb.buffer @small of 1 bf16
tile.thread reader {
  noc.gather 1x1 @x[col, row] -> @a[0] through @small
}

// -----
// CHECK: `noc.shuffle` uses tiles 0 to 1 of `panel`, but 1 are awaited
cb.buffer @panel of 2 bf16
tile.thread reader {
  cb.reserve @panel, 2
  noc.read 2x1 @x[tr, 0] -> @panel[tr]
  noc.read_barrier
  cb.push @panel, 2
  cb.wait @panel, 1
  cb.reserve @a, 1
  noc.shuffle 1x1 from 2x1 @panel[0] at [row * 2, col] lanes 32x32 -> @a[0]
}

// -----
// CHECK: a shuffle's buffers must both hold bf16, f32 or i32
cb.buffer @panel of 2 f32
tile.thread reader {
  noc.shuffle 1x1 from 2x1 @panel[0] at [row * 2, col] lanes 32x32 -> @a[0]
}

// -----
// CHECK: `rows` must hold i32
cb.buffer @rows of 1 bf16
tile.thread reader {
  cb.reserve @a, 1
  noc.gather 1x1 @x[lookup.0, col] with (@rows[0]) -> @a[0] through @b
}

// -----
// CHECK: `noc.gather` uses tiles 0 to 0 of `rows`, but 0 are awaited
cb.buffer @rows of 1 i32
tile.thread reader {
  cb.reserve @a, 1
  noc.gather 1x1 @x[lookup.0, col] with (@rows[0]) -> @a[0] through @b
}

// -----
// CHECK: `noc.gather` uses tiles 0 to 7 of `pages`, but 7 are awaited
cb.buffer @pages of 8 bf16
tile.thread reader {
  cb.reserve @pages, 8
  noc.read 2x4 @x[tr, tc] -> @pages[tr * 4 + tc]
  noc.read_barrier
  cb.push @pages, 8
  cb.wait @pages, 7
  cb.reserve @a, 1
  noc.gather 1x1 @x[col, row] in @pages[0] -> @a[0]
}

// -----
// CHECK: a read's pieces must start and end at multiples of 32 bytes
tile.thread reader {
  noc.read 1x1 @x[0, 0] pieces [16] bytes 64 -> @a[0]
}

// -----
// CHECK: a read's pieces must lie within a tile
tile.thread reader {
  noc.read 1x1 @x[0, 0] pieces [0, 2016] bytes 64 -> @a[0]
}

// -----
// CHECK: `dst.pack` reads d0, which holds no value
tile.thread compute {
  dst.compute 1x1 by 1x1 {
    dst.unpack @a[0] -> d1
    dst.take_rows d1 from 1 step 1 -> d0
    dst.pack d0 -> @b[0]
  }
}
