// What every part of the page uses. Strings only ever become text nodes.
const { summary, units, chip, runs } = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip") tipOn(node, () => value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function section(id, title, ...children) {
  document.getElementById(id).replaceChildren(html("h2", {}, title), ...children.flat());
}
const note = (text) => html("p", { class: "note" }, prose(text));
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));
const swatch = (colour, name) => html("span", {}, html("i", { style: `background:${colour}` }), name);
const legend = (...items) => html("div", { class: "legend" }, ...items);

function table(heads, rows, isNumber) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell, n) => html(tag, isNumber(n) ? { class: "number" } : {}, cell)));
  return html("table", {}, row("th", heads), rows.map((cells) => row("td", cells)));
}

function tipOn(node, textAt) {
  const tip = document.getElementById("tip");
  node.addEventListener("mouseleave", () => (tip.hidden = true));
  node.addEventListener("mousemove", (event) => {
    tip.textContent = textAt(event);
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  });
}

function scaled(value, base, names, digits = 4) {
  const power = Math.max(0, Math.min(names.length - 1, Math.floor(Math.log(value) / Math.log(base) + 1e-9)));
  return `${Number((value / base ** power).toPrecision(digits))}\u00a0${names[power]}`;
}
const duration = (us, digits) => scaled(us * 1000, 1000, ["ns", "µs", "ms", "s"], digits);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const percent = (share) => `${Math.round(share * 100)}%`;
