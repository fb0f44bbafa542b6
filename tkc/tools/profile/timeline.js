// A lane for each thread of each core. A segment's opacity is the share of it that was work.
const WORK = {
  MATMUL: ["#4c4ddc", "FPU"],
  VECTOR: ["#b04ad1", "SFPU"],
  COPY: ["#8fa3c9", "copy"],
  SET_UP: ["#5d6879", "set-up"],
  READ: ["#17a398", "read"],
  GATHER: ["#d6455d", "element reads"],
  MULTICAST: ["#f08c1a", "multicast"],
  WRITE: ["#86b42b", "write"],
};
const WAITING = "#eef0f4";
const GUTTER = 52, AXIS = 20, LANE = 8, CORE = 3 * LANE + 4;

function firstEndingAfter(ends, time) {
  let [low, high] = [0, ends.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ends[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

function penFor(canvas, height) {
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  return pen;
}

function drawTimeline(program, run) {
  const lanes = run.lanes.map((lane) => {
    let end = 0;
    return { ...lane, ends: lane.lengths.map((length) => (end += length)) };
  });
  const [axis, canvas] = [html("canvas", {}), html("canvas", { role: "img", "aria-label": "Timeline" })];
  const whole = Math.max(1, run.cycles);
  let [start, span] = [0, whole];
  const width = () => canvas.clientWidth - GUTTER;
  const timeAt = (event) => start + ((event.offsetX - GUTTER) / width()) * span;
  const laneTop = (number) => Math.floor(number / 3) * CORE + (number % 3) * LANE;
  const microseconds = (cycles) => cycles / chip.ghz / 1000;

  function draw() {
    const pen = penFor(canvas, (lanes.length / 3) * CORE), scale = width() / span;
    const xAt = (time) => GUTTER + Math.max(0, time - start) * scale;
    lanes.forEach((lane, number) => {
      const y = laneTop(number);
      [pen.globalAlpha, pen.fillStyle] = [1, "#5d6879"];
      if (number % 3 === 1) pen.fillText(`(${lane.core.join(", ")})`, 0, y + LANE - 1);
      pen.fillStyle = WAITING;
      pen.fillRect(GUTTER, y, xAt(lane.ends.at(-1) ?? 0) - GUTTER, LANE - 1);
      for (let n = firstEndingAfter(lane.ends, start); lane.ends[n] - lane.lengths[n] < start + span; n++) {
        if (!lane.percents[n]) continue;
        const left = xAt(lane.ends[n] - lane.lengths[n]);
        pen.globalAlpha = lane.percents[n] / 100;
        pen.fillStyle = WORK[run.activities[lane.activities[n]].kind][0];
        pen.fillRect(left, y, xAt(lane.ends[n]) - left, LANE - 1);
      }
    });
    const ruler = penFor(axis, AXIS), rough = microseconds(span) / Math.max(2, width() / 110);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    ruler.fillStyle = "#5d6879";
    for (let n = Math.ceil(microseconds(start) / step); n * step < microseconds(start + span); n++) {
      const x = xAt(n * step * chip.ghz * 1000), label = n ? duration(n * step, 8) : "0";
      if (x + 4 + ruler.measureText(label).width > canvas.clientWidth) break;
      ruler.fillRect(x, 4, 1, AXIS - 6);
      ruler.fillText(label, x + 4, 13);
    }
  }

  function show(newStart, newSpan) {
    [start, span] = [Math.max(0, Math.min(newStart, whole - newSpan)), newSpan];
    draw();
  }

  function zoom(factor, time = start + span / 2) {
    const newSpan = Math.min(whole, Math.max(50, span * factor));
    show(time - ((time - start) * newSpan) / span, newSpan);
  }

  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 200), timeAt(event));
  });
  canvas.addEventListener("dblclick", (event) => zoom(1 / 4, timeAt(event)));
  canvas.addEventListener("mousemove", (event) => {
    if (event.buttons) show(start - (event.movementX / width()) * span, span);
  });
  tipOn(canvas, (event) => {
    const row = Math.min(2, Math.floor((event.offsetY % CORE) / LANE));
    const lane = lanes[3 * Math.floor(event.offsetY / CORE) + row];
    const n = lane && event.offsetX >= GUTTER ? firstEndingAfter(lane.ends, timeAt(event)) : -1;
    const activity = run.activities[lane?.activities[n]];
    if (!activity) return "";
    const mixed = lane.percents[n] % 100 ? `working ${lane.percents[n]}% of this slice, mostly ` : "";
    const [from, length] = [lane.ends[n] - lane.lengths[n], lane.lengths[n]].map(microseconds);
    return [
      `core (${lane.core.join(", ")}), ${lane.thread}`,
      mixed + activity.text.replaceAll("`", ""),
      `${duration(length)} from ${duration(from, 6)}`,
      activity.at ?? "",
    ].join("\n");
  });

  const kinds = new Set(lanes.flatMap((lane) => lane.activities.map((number) => run.activities[number].kind)));
  const button = (name, action) => Object.assign(html("button", {}, name), { onclick: action });
  const shortened = program.extrapolated ? " The middle of each long loop is left out, so this is shorter than the modelled time." : "";
  section(
    "timeline",
    "Timeline: reader, compute and writer of each core",
    legend(
      Object.keys(WORK).filter((kind) => kinds.has(kind)).map((kind) => swatch(...WORK[kind])),
      swatch(WAITING, "waiting"),
      html("span", { style: "margin-left:auto" }, [
        button("Zoom in", () => zoom(1 / 3, start)), " ",
        button("Zoom out", () => zoom(3)), " ",
        button("All", () => show(0, whole)),
      ]),
    ),
    axis,
    html("div", { class: "lanes" }, canvas),
    note(
      "Double-click or Ctrl+scroll to zoom, and drag to pan. A long run is exact at its start, and then " +
        `averaged in slices, paler where there is less work.${shortened}`,
    ),
  );
  window.onresize = draw;
  draw();
}
