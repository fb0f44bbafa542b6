// The summary, the verdict and the tables, and the choice of program.
function drawSummary() {
  const { floor, l1_peak: l1, dram_peak: dram } = summary;
  const sizes = Object.entries(summary.dims).map(([name, value]) => `${name} = ${value}`);
  document.title = `${summary.kernel}: tkc profile`;
  document.getElementById("kernel").textContent = summary.kernel;
  document.getElementById("subtitle").textContent = [summary.target, ...sizes].join(" · ");
  const ratio = floor?.us ? `, ${Number((summary.modelled_us / floor.us).toPrecision(3))}× the floor` : "";
  const method = summary.extrapolated ? ", extrapolated" : "";
  const needs = ["FPU", "SFPU", "DRAM", "serial", "launch"].flatMap((part) => {
    const us = floor?.[`${part.toLowerCase()}_us`];
    return us ? [`${part} ${duration(us, 3)}`] : [];
  });
  const figures = [
    ["Modelled time", duration(summary.modelled_us), `${summary.cores} of ${chip.cores} cores${ratio}${method}`],
    floor ? ["Floor", duration(floor.us), needs.join(", ")] : ["Floor", "unknown", "IR past tile does not say what is needed"],
    ["DRAM traffic", size(summary.dram_read_bytes + summary.dram_write_bytes), `${size(summary.dram_read_bytes)} read, ${size(summary.dram_write_bytes)} written`],
    ["L1 peak", size(l1.nbytes), `${percent(l1.nbytes / l1.capacity)} of a core; DRAM holds ${size(dram.nbytes)}`],
  ];
  if (summary.measured_us !== null) figures.unshift(["Measured time", duration(summary.measured_us), "a warm launch on the card"]);
  document.getElementById("figures").append(
    ...figures.map(([name, value, detail]) =>
      html("div", { class: "figure" }, html("h2", {}, name), html("b", {}, value), html("small", {}, detail)),
    ),
  );
}

function adviceItem({ change, effect, saving }) {
  return html("li", {}, prose(`${change} ${effect} `), html("b", {}, `About ${percent(saving)} less time.`));
}

function drawVerdict(program) {
  const findings = program.findings.flatMap(({ text, advice }) => [
    html("p", {}, prose(text)),
    html("ul", {}, advice.map(adviceItem)),
  ]);
  const gap = program.sustained_gap_us
    ? `, and ${duration(program.sustained_gap_us)} that long runs of products take on a card beyond their cycles`
    : "";
  section(
    "verdict",
    `Bound: ${program.findings[0].cause}`,
    findings,
    note(
      `Program \`${program.name}\` on ${program.grid.join("×")} cores: ${duration(program.modelled_us)} modelled` +
        `${program.floor ? `, against a floor of ${duration(program.floor.us)}` : ""}. That includes ${duration(program.launch_us)} to launch${gap}.`,
    ),
  );
  const meters = Object.entries(program.utilisation).flatMap(([unit, share]) => [
    html("span", {}, units[unit]),
    html("div", { class: "meter" }, html("div", { style: `width:${share * 100}%` })),
    html("span", {}, percent(share)),
  ]);
  section("utilisation", "The busiest of each unit", html("div", { class: "meters" }, meters));
}

function drawTables(program) {
  const stalls = program.stalls.slice(0, 12).map((stall) => [
    percent(stall.share),
    stall.thread,
    prose(stall.reason),
    [`${stall.file}:${stall.line}`, html("small", { class: "source", title: stall.source }, stall.source)],
  ]);
  section("stalls", "Stalls by source line", table(["time", "thread", "while", "at"], stalls, (n) => n === 0));
  const traffic = program.traffic.map((each) => [
    [html("code", {}, each.tensor), each.in_dram ? "" : " in L1"],
    ...[each.nbytes, each.read_bytes, each.written_bytes, each.multicast_bytes].map((bytes) => (bytes ? size(bytes) : "")),
  ]);
  const times = summary.transfers;
  section(
    "traffic",
    "Traffic",
    table(["tensor", "size", "read", "written", "multicast"], traffic, (n) => n > 0),
    note(
      `The whole kernel's transfers need ${duration(times.dram_us)} of DRAM and ${duration(times.noc_us)} of the busiest ` +
        `link. The host link would add ${duration(times.host_in_us)} in and ${duration(times.host_out_us)} out.`,
    ),
  );
}

function choose(number) {
  const [program, run] = [summary.programs[number], runs[number]];
  document.querySelectorAll("#programs button").forEach((button, n) => button.setAttribute("aria-pressed", n === number));
  drawVerdict(program);
  drawTimeline(program, run);
  drawChip(run);
  drawRoofline(program);
  drawL1(program);
  drawTables(program);
}

drawSummary();
const times = summary.programs.map((program) => program.modelled_us);
for (const [number, program] of times.length > 1 ? summary.programs.entries() : []) {
  const button = html("button", {}, `${program.name} `, html("small", {}, duration(program.modelled_us)));
  button.onclick = () => choose(number);
  document.getElementById("programs").append(button);
}
if (times.length) choose(times.indexOf(Math.max(...times)));
