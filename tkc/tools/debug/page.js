"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Each named group is a CSS class.
const NUMBER = String.raw`(?<number>\b\d[\d.x]*(?:e-?\d+)?f?\b)`;
const syntax = (...parts) => new RegExp([...parts, NUMBER].join("|"), "g");
const IR = syntax(
  String.raw`(?<comment>^\s*//.*)|(?<string>"(?:[^"\\]|\\.)*")|(?<type>![\w.]+<[^>]*>)|(?<value>%[\w.]+)`,
  String.raw`(?<op>\b(?:builtin|tile|cb|noc|semaphore|dst)\.\w+)|(?<symbol>@[\w.]+)`,
);
const SOURCE = syntax(
  String.raw`(?<comment>#.*)|(?<op>\b(?:dim|kernel|fn|return|parallel|for|in|inout|schedule)\b)`,
  String.raw`(?<symbol>\b(?:bf16|f32|bfp8|bfp4|i32)\b)`,
);
const CPP = syntax(
  String.raw`(?<comment>//.*)|(?<string>"[^"]*")|(?<op>#\w+|\b(?:void|for|if|else|const|constexpr|auto|using)\b)`,
  String.raw`(?<symbol>\b[A-Za-z_]\w*(?=\())`,
);

let current = 0;
let pinned = null;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function codeLine(text, tokens, gutter, origin) {
  const body = element("div");
  let end = 0;
  for (const match of text.matchAll(tokens)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    body.append(text.slice(end, match.index), element("span", match[0], kind));
    end = match.index + match[0].length;
  }
  body.append(text.slice(end));
  body.style.setProperty("--indent", `${text.length - text.trimStart().length}ch`);
  const line = element("div", "", "line");
  line.append(body);
  line.dataset.gutter = gutter;
  if (origin) line.dataset.origin = origin;
  return line;
}

function prose(tag, text) {
  const node = element(tag);
  node.append(...text.split("`").map((part, n) => (n % 2 ? element("code", part) : part)));
  return node;
}

function fill(id, nodes) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes) fragment.append(node);
  byId(id).replaceChildren(fragment);
  byId(id).scrollTop = 0;
}

function markCurrent(id, chosen) {
  [...byId(id).children].forEach((button, n) => button.setAttribute("aria-current", n === chosen));
}

function offsetIn(pane, line) {
  return line.getBoundingClientRect().top - pane.getBoundingClientRect().top;
}

const CONTEXT_PIXELS = 60;

function reveal(pane, line) {
  if (!line) return;
  const offset = offsetIn(pane, line);
  if (offset < 0 || offset > pane.clientHeight - CONTEXT_PIXELS) pane.scrollTop += offset - CONTEXT_PIXELS;
}

function link(origin) {
  for (const node of document.querySelectorAll("[data-origin]")) {
    node.classList.toggle("linked", node.dataset.origin === origin);
  }
}

function pin(origin) {
  pinned = origin;
  link(pinned);
}

function showStep(number) {
  current = Math.max(0, Math.min(data.steps.length - 1, number));
  const step = data.steps[current];
  let count = 0;
  fill("ir", step.rows.map(([mark, text, origin]) => {
    const line = codeLine(text, IR, mark === "-" ? "" : ++count, origin);
    if (mark !== " ") line.classList.add(mark === "+" ? "added" : "removed");
    return line;
  }));
  fill("remarks", step.remarks.map(({ text, origin }) => {
    const remark = prose("p", text);
    if (origin) remark.dataset.origin = origin;
    return remark;
  }));
  fill("summary", [prose("span", step.summary)]);
  byId("name").textContent = step.name;
  byId("time").textContent = current ? `${(step.seconds * 1000).toFixed(1)} ms` : "";
  byId("failure").hidden = !data.failure || current < data.steps.length - 1;
  markCurrent("passes", current);
  byId("passes").children[current].scrollIntoView({ block: "nearest", inline: "nearest" });
  link(pinned);
  reveal(byId("ir"), byId("ir").querySelector(pinned ? ".linked" : ".added, .removed"));
  history.replaceState(null, "", `#${current}`);
}

function nextChange() {
  const pane = byId("ir");
  const isChanged = (line) => line?.matches(".added, .removed");
  const starts = [...pane.children].filter((line) => isChanged(line) && !isChanged(line.previousSibling));
  const isAtEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 1;
  const next = (!isAtEnd && starts.find((line) => offsetIn(pane, line) > CONTEXT_PIXELS + 1)) || starts[0];
  if (next) pane.scrollTop += offsetIn(pane, next) - CONTEXT_PIXELS;
}

function showDiff(isShown) {
  byId("diff").checked = isShown;
  byId("ir").classList.toggle("with-diff", isShown);
}

function showFile(number) {
  const text = Object.values(data.cpp)[number] ?? "// The passes stopped short of a finished program.";
  // The comment above each phase ends with its place in the source.
  const originOf = (line) => (data.sourceIsIr ? null : line.match(/^\s*\/\/.*:(\d+)\)$/)?.[1]);
  fill("cpp", text.trimEnd().split("\n").map((line, n) => codeLine(line, CPP, n + 1, originOf(line))));
  link(pinned);
  markCurrent("files", number);
}

function passButton(step, number) {
  const [added, removed] = ["+", "-"].map((mark) => step.rows.filter((row) => row[0] === mark).length);
  const button = element("button");
  button.append(element("span", step.name));
  if (added) button.append(element("ins", `+${added}`));
  if (removed) button.append(element("del", `\u2212${removed}`));
  button.classList.toggle("idle", number > 0 && !added && !removed);
  button.classList.toggle("failed", Boolean(data.failure) && number === data.steps.length - 1);
  button.onclick = () => showStep(number);
  return button;
}

const KEYS = {
  ArrowRight: () => showStep(current + 1),
  ArrowLeft: () => showStep(current - 1),
  Home: () => showStep(0),
  End: () => showStep(Infinity),
  Escape: () => pin(null),
  d: () => showDiff(!byId("diff").checked),
  n: nextChange,
};
const originAt = (event) => event.target.closest("[data-origin]")?.dataset.origin ?? null;

document.onkeydown = (event) => {
  if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
document.onmouseover = (event) => link(pinned ?? originAt(event));
document.onclick = (event) => {
  const origin = originAt(event);
  if (!origin) return;
  pin(origin === pinned ? null : origin);
  for (const pane of ["ir", "source", "cpp"].map(byId)) {
    if (!pane.contains(event.target)) reveal(pane, pane.querySelector(".linked:not(.removed)"));
  }
};
byId("diff").onchange = (event) => showDiff(event.target.checked);

document.title = `${data.kernel}: passes`;
byId("kernel").textContent = data.kernel;
byId("where").textContent = `${data.file}, for ${data.target}`;
byId("failure").textContent = data.failure;
fill("passes", data.steps.map(passButton));
fill("source", data.source.map((text, n) => codeLine(text, data.sourceIsIr ? IR : SOURCE, n + 1, n + 1)));
fill("files", Object.keys(data.cpp).map((name, n) => Object.assign(element("button", name), { onclick: () => showFile(n) })));
showFile(0);
showDiff(true);
showStep(parseInt(location.hash.slice(1), 10) || (data.failure ? Infinity : 0));
