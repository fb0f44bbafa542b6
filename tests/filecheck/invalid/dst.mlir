// RUN: not tkc opt %s --split-input-file

// ERR: error: {{.*}}subblocks must fill the block
dst.compute 2x3 by 2x2 { }

// -----
// ERR: error: {{.*}}packs come after all other work
dst.compute 1x1 by 1x1 {
  dst.pack d0 -> @b[0]
  dst.unpack @a[0] -> d0
}

// -----
// ERR: error: {{.*}}only dst ops belong here
dst.compute 1x1 by 1x1 {
  cb.wait @a, 1
}

// -----
// ERR: error: {{.*}}'dst.unpack' expects parent op 'dst.compute'
dst.unpack @a[0] -> d0

// -----
// ERR: error: {{.*}}expected a DST register such as d0
dst.compute 1x1 by 1x1 {
  dst.unpack @a[0] -> r0
}

// -----
// ERR: error: {{.*}}the operands are mixed up
dst.compute 1x1 by 1x1 {
  dst.matmul @a[tc], @b[tr] depth 1 -> d0
}

// -----
// ERR: error: {{.*}}the left operand's rows must be evenly spaced
dst.compute 2x1 by 2x1 {
  dst.matmul @a[tk], @b[tk] depth 2 -> d0
}

// -----
// ERR: error: {{.*}}the right operand's columns must be adjacent
dst.compute 1x2 by 1x2 {
  dst.matmul @a[tk], @b[tc * 2 + tk] depth 2 -> d0
}

// -----
// ERR: error: {{.*}}the spares must come after the result
dst.compute 1x1 by 1x1 {
  dst.combine add @a[tk] depth 2 -> d0 using d0
}

// -----
// ERR: error: {{.*}}the function must be one of
dst.compute 1x1 by 1x1 {
  dst.fold exp d0 over rows
}

// -----
// ERR: error: {{.*}}only vector ops belong here
dst.compute 1x1 by 1x1 {
  dst.sfpu { dst.init_sfpu }
}

// -----
// ERR: error: {{.*}}a shared register holds one tile for all of the subblock
dst.compute 1x2 by 1x2 {
  dst.unpack @a[tc] -> d3 shared
}

// -----
// ERR: error: {{.*}}a shared register must lie above d0
dst.compute 1x2 by 1x2 {
  dst.sfpu { %0 = dst.load d1 shared : !tile.vector<f32> }
}

// -----
// ERR: error: {{.*}}the store for one tile would overwrite what the next one shares
dst.compute 1x2 by 1x2 {
  dst.sfpu {
    %0 = dst.load d2 shared : !tile.vector<f32>
    dst.store %0 -> d1 : !tile.vector<f32>
  }
}

// -----
// ERR: error: {{.*}}each row of a sum goes to one tile
dst.compute 1x2 by 1x2 {
  dst.pack d0 -> @a[tc] summed
}

// -----
// ERR: error: {{.*}}the unit is srca, srcb or pack
dst.format srcc @a

// -----
// ERR: error: {{.*}}the rows must go to another register
dst.compute 1x1 by 1x1 {
  dst.take_rows d0 from 1 step 1 -> d0 last
}

// -----
// ERR: error: {{.*}}a step of 0 fills the tile at once
dst.compute 1x1 by 1x1 {
  dst.take_rows d1 from 1 step 0 -> d0
}

// -----
// ERR: error: {{.*}}the radix is 2 or 4, and divides the columns
dst.compute 1x4 by 1x2 {
  dst.butterflies d0 radix 4
}

// -----
// ERR: error: {{.*}}`preloaded` follows `preloads`
dst.compute 1x4 by 1x1 preloaded {
  dst.pack d0 -> @b[0]
}

// -----
// ERR: error: {{.*}}`dst.unpack` overwrites a preloaded register
dst.compute 1x2 by 1x1 preloads {
  dst.unpack @a[0] -> d1 shared
}
dst.compute 1x4 by 1x2 preloaded {
  dst.unpack @b[tc] -> d0
}

// -----
// ERR: error: {{.*}}`overlapped` SFPU steps come just before the packs
dst.compute 1x4 by 1x1 overlapped {
  dst.spread d0 over rows
  dst.unpack @a[0] -> d1
}

// -----
// ERR: error: {{.*}}only one thread can use the SFPU
dst.compute 1x4 by 1x2 {
  dst.spread d0 over rows
  dst.pack d0 merged maximum -> @b[tc floordiv 2]
}
