// CHECK: `noc.flush` cannot run on the compute thread
tile.thread compute {
  noc.flush
}

// -----
// CHECK: `dst.overwrite` cannot run on the writer thread
tile.thread writer {
  dst.overwrite
}

// -----
// CHECK: `cb.wait` must be inside a thread
cb.wait @a, 1

// -----
// CHECK: a core has only one reader thread
tile.thread reader {
  noc.flush
}
tile.thread reader {
  noc.flush
}

// -----
// CHECK: `tile.load` is not device code
tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[64, 128]> tiled in dram
  %0 = tile.load @x : !tile.tensor<bf16[64, 128]>
}

// -----
// CHECK: `tile.constant` is not device code
tile.thread compute {
  %0 = tile.constant 1.0 : !tile.block<1x1 bf16>
}

// -----
// CHECK: `tr` cannot be a loop's variable
tile.thread reader {
  tile.for tr to 2 {
    noc.flush
  }
}

// -----
// CHECK: `noc.read` must work on 1 to 4,194,304 tiles
tile.thread reader {
  noc.read 4096x4096 @x[0, 0] -> @a[0]
}

// -----
// CHECK: a loop runs at most 16,777,216 times
tile.thread reader {
  tile.for i to 100000000 {
    noc.flush
  }
}

// -----
// CHECK: an index of `noc.read` is too large
tile.thread reader {
  noc.read 1x1 @x[0, 99999999999999999999] clipped -> @a[0]
}
