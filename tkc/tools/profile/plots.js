// The roofline and the map of L1.
const HOLDS = {
  "input buffers": "#17a398",
  "kept panels": "#4c4ddc",
  intermediates: "#b04ad1",
  "output buffers": "#86b42b",
  "L1 tensors": "#f08c1a",
};
const MOST_ALLOCATIONS = 5;

function drawRoofline(program) {
  if (!program.floor) return section("roofline", "Roofline", note("IR past `tile` does not say what work is needed."));
  const { flops, dram_bytes: least, fpu_us: fpu, sfpu_us: sfpu } = program.floor;
  const inDram = program.traffic.filter((each) => each.in_dram);
  const moved = inDram.reduce((sum, each) => sum + each.read_bytes + each.written_bytes, 0);
  if (!flops || !moved) {
    return section("roofline", "Roofline", note(`This program ${moved ? "does no arithmetic" : "does not use DRAM"}.`));
  }
  // Rates are in GFLOP/s, so that the slope is DRAM's GB/s.
  const rate = flops / program.modelled_us / 1000, intensity = flops / moved, ideal = flops / (least || moved);
  const peak = flops / Math.max(fpu, sfpu) / 1000, ridge = peak / chip.dram_gb_s;
  const decades = (values) => {
    const logs = values.filter(Number.isFinite).map(Math.log10);
    return [Math.floor(Math.min(...logs) - 0.3), Math.ceil(Math.max(...logs) + 0.3)];
  };
  const roof = (x) => Math.min(peak, x * chip.dram_gb_s);
  const [x0, x1] = decades([intensity, ideal, ridge]), [y0, y1] = decades([rate, roof(10 ** x1)]);
  const [left, right, top, bottom] = [76, 560, 10, 250];
  const xAt = (x) => left + ((Math.log10(x) - x0) / (x1 - x0)) * (right - left);
  const yAt = (y) => bottom - ((Math.log10(y) - y0) / (y1 - y0)) * (bottom - top);
  const speed = (y, digits) => scaled(y * 1e3, 1000, ["MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"], digits);
  const powers = (low, high) => Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  const grid = [
    ...powers(x0, x1).flatMap((x) => [
      svg("path", { d: `M${xAt(x)},${top}V${bottom}`, stroke: "#e2e6ec" }),
      svg("text", { x: xAt(x), y: bottom + 15, "text-anchor": "middle" }, Number(x.toPrecision(1))),
    ]),
    ...powers(y0, y1).flatMap((y) => [
      svg("path", { d: `M${left},${yAt(y)}H${right}`, stroke: "#e2e6ec" }),
      svg("text", { x: left - 6, y: yAt(y) + 4, "text-anchor": "end" }, speed(y)),
    ]),
  ];
  const corners = [Math.max(10 ** x0, 10 ** y0 / chip.dram_gb_s), Math.min(ridge, 10 ** x1), 10 ** x1];
  const line = corners.map((x) => `${xAt(x)},${yAt(roof(x))}`).join(" ");
  const point = (x, y, look, name) =>
    svg("circle", { cx: xAt(x), cy: yAt(y), r: 6, ...look, tip: `${name}\n${speed(y, 3)}, ${x.toPrecision(3)} FLOP a byte` });
  const unit = fpu >= sfpu ? `the FPU at ${program.fidelity}` : "the SFPU on these functions";
  const limits = `roof: ${chip.dram_gb_s} GB/s` + (Number.isFinite(peak) ? `, and ${unit} on ${chip.cores} cores` : "");
  section(
    "roofline",
    "Roofline",
    legend(swatch("#4c4ddc", `this plan: ${speed(rate, 3)}`), swatch("#f08c1a", "the floor"), swatch("#1c2330", limits)),
    svg("svg", { viewBox: "0 0 580 286" }, grid, [
      svg("polyline", { points: line, fill: "none", stroke: "#1c2330", "stroke-width": 2 }),
      point(ideal, roof(ideal), { fill: "#f08c1a" }, "the floor"),
      point(intensity, rate, { fill: "#4c4ddc" }, "this plan"),
      svg("text", { x: (left + right) / 2, y: 282, "text-anchor": "middle" }, "FLOP for each byte to or from DRAM"),
    ]),
  );
}

function drawL1(program) {
  const capacity = summary.l1_peak.capacity, [width, height] = [580, 44];
  let [bottom, top] = [0, capacity];
  const blocks = program.l1.flatMap(({ name, kind, nbytes, unfilled_bytes: unfilled }) => {
    const address = kind === "L1 tensors" ? (top -= nbytes) : (bottom += nbytes) - nbytes;
    const box = { x: (address / capacity) * width, width: (nbytes / capacity) * width, height };
    const tip = `${name} (${kind})\n${size(nbytes)} at +${size(address)}` + (unfilled ? `\n${size(unfilled)} never filled` : "");
    const label = { x: box.x + box.width / 2, y: height / 2 + 4, "text-anchor": "middle", style: "fill:#fff" };
    return [
      svg("rect", { ...box, fill: HOLDS[kind], stroke: "#fff", "stroke-width": 0.6, tip }),
      svg("text", label, box.width > 7 * name.length + 2 ? name : ""),
    ];
  });
  const total = (kind) => program.l1.reduce((sum, each) => sum + each.nbytes * (each.kind === kind), 0);
  const largest = [...program.l1]
    .sort((a, b) => b.nbytes - a.nbytes)
    .slice(0, MOST_ALLOCATIONS)
    .map((each) => [html("code", {}, each.name), each.kind, size(each.nbytes), each.unfilled_bytes ? size(each.unfilled_bytes) : ""]);
  section(
    "l1",
    "L1 of each core",
    svg("svg", { viewBox: `0 0 ${width} ${height + 8}` }, svg("rect", { width, height, fill: WAITING }), blocks),
    legend(
      Object.keys(HOLDS).filter(total).map((kind) => swatch(HOLDS[kind], `${kind} ${size(total(kind))}`)),
      swatch(WAITING, `free ${size(top - bottom)}`),
    ),
    table(["largest", "among", "size", "never filled"], largest, (n) => n > 1),
  );
}
