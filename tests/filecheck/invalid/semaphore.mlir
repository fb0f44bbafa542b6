// RUN: not tkc opt %s --split-input-file

// ERR: error: {{.*}}a core is [x, y]
semaphore.increment @ready at [0]

// -----
// ERR: error: {{.*}}a rectangle is [x0, y0, x1, y1]
semaphore.broadcast @sent to [0, 0, 1] count 1

// -----
// ERR: error: {{.*}}there is no semaphore @ready
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    semaphore.wait @ready for 1
  }
}

// -----
// ERR: error: {{.*}}@ready must be declared once, at the top
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    tile.thread reader { semaphore.declare @ready }
  }
}
