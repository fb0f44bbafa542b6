// The cores, links and banks, where they are on the torus.
const HEAT = [[255, 247, 222], [253, 196, 96], [232, 98, 58], [128, 24, 72]];
const PITCH = 52, CELL = 30;

function heat(share) {
  const place = Math.min(share, 0.999) * (HEAT.length - 1), n = Math.floor(place);
  return `rgb(${HEAT[n].map((low, channel) => Math.round(low + (HEAT[n + 1][channel] - low) * (place - n)))})`;
}

const centre = (position) => (position + 0.5) * PITCH;

function linkShapes([noc, x0, y0, x1, y1, share]) {
  // NoC 0 runs right and down, and NoC 1 the other way. A link that wraps round shows at both edges.
  const heading = noc ? -1 : 1, [dx, dy] = y0 === y1 ? [heading, 0] : [0, heading];
  const wraps = x0 + dx !== x1 || y0 + dy !== y1, aside = -5 * heading;
  const tip = `NoC ${noc}, router (${x0}, ${y0}) to (${x1}, ${y1})\ncarries data ${percent(share)} of the time`;
  return (wraps ? [[x0, y0], [x1 - dx, y1 - dy]] : [[x0, y0]]).map(([x, y]) => {
    const d = `M${centre(x) + aside * dy * dy},${centre(y) + aside * dx * dx}l${dx * PITCH},${dy * PITCH}`;
    return svg("path", { d, stroke: heat(0.06 + 0.94 * share), "stroke-width": 3 + 4 * share, tip });
  });
}

function cell(x, y, share, radius, tip) {
  const box = { x: centre(x) - CELL / 2, y: centre(y) - CELL / 2, width: CELL, height: CELL, rx: radius };
  if (share === undefined) return [svg("rect", { ...box, fill: "#f4f6f9", stroke: "#e2e6ec", tip })];
  const label = { x: centre(x), y: centre(y) + 4, "text-anchor": "middle" };
  return [
    svg("rect", { ...box, fill: heat(share), stroke: "#0003", tip }),
    svg("text", { ...label, style: `fill:${share > 0.55 ? "#fff" : "#1c2330"}` }, Math.round(share * 100)),
  ];
}

function drawChip(run) {
  const [columns, rows] = chip.torus;
  const routers = Array.from({ length: columns * rows }, (_, n) =>
    svg("circle", { cx: centre(n % columns), cy: centre(Math.floor(n / columns)), r: 2, fill: "#c5ccd6" }),
  );
  const cores = chip.workers.flatMap(([x, y, ...position]) => {
    const lanes = run.lanes.filter((lane) => lane.core[0] === x && lane.core[1] === y);
    const lines = lanes.length ? lanes.map((lane) => `${lane.thread} ${percent(lane.busy)}`) : ["unused"];
    const busiest = lanes.length ? Math.max(...lanes.map((lane) => lane.busy)) : undefined;
    return cell(...position, busiest, 4, [`core (${x}, ${y})`, ...lines].join("\n"));
  });
  const banks = chip.banks.flatMap((position, n) =>
    cell(...position, run.banks[n], CELL / 2, `DRAM bank ${n}\nmoves data ${percent(run.banks[n])} of the time`),
  );
  const ramp = `background:linear-gradient(90deg,${HEAT.map((colour) => `rgb(${colour})`)})`;
  const frame = { viewBox: `0 0 ${columns * PITCH} ${rows * PITCH}`, style: "max-height:600px" };
  section(
    "chip",
    "Cores, links and DRAM banks",
    legend(html("span", {}, "0%", html("i", { class: "ramp", style: ramp }), "100% busy")),
    svg("svg", frame, run.links.flatMap(linkShapes), routers, cores, banks),
    note("Squares are cores, by their busiest thread, and circles are banks. Of two links, NoC 0 is the upper or left."),
  );
}
