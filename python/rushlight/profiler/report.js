// Draws the report. Names come from the profiled program, so they are only ever set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLORS = { operator: "#9cc3ea", backward: "#f3c08b", range: "#cbd2d9", module: "#a8dbb4" };
const [INK, FAINT, GRID, ACCENT] = ["#1f2933", "#616e7c", "#e4e7eb", "#2f6fad"];
const ROW = 18;

function scaled(value, step, units) {
  let power = 0;
  while (Math.abs(value) >= step ** (power + 1) && power < units.length - 1) power++;
  return `${+(value / step ** power).toPrecision(3)} ${units[power]}`;
}
const duration = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");

function append(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

// A row is its share, which is drawn as a bar, and then its cells.
function fillTable(id, titles, rows) {
  const head = append(byId(id), "tr");
  for (const title of titles) append(head, "th", title);
  for (const [share, ...cells] of rows) {
    const row = append(byId(id), "tr");
    row.style.setProperty("--share", percent(Math.min(share, 1)));
    row.title = cells[0];
    for (const cell of cells) append(row, "td", cell);
  }
}

function fillTimes(id, title, rows) {
  const cells = rows.map(([name, calls, time]) => {
    const share = time / Math.max(data.operatorTime, 1);
    return [share, name, count(calls), duration(time), percent(share)];
  });
  fillTable(id, [title, "Calls", "Time", "Share"], cells);
}

function penFor(id, height) {
  const canvas = byId(id);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return [pen, canvas.clientWidth];
}

function box(pen, color, ...place) {
  pen.fillStyle = color;
  pen.fillRect(...place);
}

function label(pen, color, text, x, y) {
  pen.fillStyle = color;
  pen.fillText(text, x, y);
}

// Gives each event a row: below its thread's title, and below the events that it lies in.
function layOut({ events, labels }) {
  const layout = { bars: [], titles: [], rows: 1, start: Infinity, end: 0 };
  let [current, top, open] = [null, 0, []];
  for (const [thread, start, length, number] of events) {
    if (thread !== current) {
      layout.titles.push([`thread ${thread}`, layout.rows]);
      [current, top, open] = [thread, layout.rows + 1, []];
    }
    while (open.length && open.at(-1) <= start) open.pop();
    const [name, kind, shapes] = labels[number];
    layout.bars.push({ start, end: start + length, row: top + open.length, name, kind, shapes });
    open.push(start + length);
    layout.rows = Math.max(layout.rows, top + open.length);
    layout.start = Math.min(layout.start, start);
    layout.end = Math.max(layout.end, start + length + 1);
  }
  return events.length ? layout : { ...layout, start: 0, end: 1 };
}

const layout = layOut(data.timeline);
const view = { start: layout.start, span: layout.end - layout.start };
const xOf = (time, width) => ((time - view.start) / view.span) * width;

function drawTimeline() {
  const [pen, width] = penFor("timeline", layout.rows * ROW);
  const decade = 10 ** Math.floor(Math.log10(view.span / 8));
  const step = decade * [1, 2, 5, 10].find((factor) => view.span / (decade * factor) <= 10);
  const [unit, unitName] = step >= 1e8 ? [1e9, "s"] : step >= 1e3 ? [1e6, "ms"] : [1e3, "µs"];
  for (let tick = Math.ceil(view.start / step); tick * step < view.start + view.span; tick++) {
    const x = xOf(tick * step, width);
    box(pen, GRID, x, 0, 1, layout.rows * ROW);
    label(pen, FAINT, `${(tick * step) / unit} ${unitName}`, x + 3, ROW / 2);
  }
  for (const [title, row] of layout.titles) label(pen, FAINT, title, 2, (row + 0.5) * ROW);
  const painted = [];
  for (const bar of layout.bars) {
    const left = Math.max(xOf(bar.start, width), 0);
    const right = Math.min(xOf(bar.end, width), width);
    if (right < left || right < painted[bar.row]) continue;
    const length = Math.max(right - left - 0.5, 0.7);
    painted[bar.row] = left + length;
    box(pen, COLORS[bar.kind], left, bar.row * ROW, length, ROW - 1);
    const room = Math.floor((length - 4) / 6.5);
    const text = bar.name.replace(/^(aten::|nn\.Module: )/, "").slice(0, room);
    if (room >= 3) label(pen, INK, text, left + 3, (bar.row + 0.5) * ROW);
  }
  byId("window").textContent = `Showing ${duration(view.span)}.`;
}

function drawMemory() {
  const height = 80;
  const [pen, width] = penFor("memory", height);
  const peak = Math.max(1, ...data.memory.map(([, bytes]) => bytes));
  byId("peak").textContent = `Allocated since the profile began. Peak ${size(peak)}.`;
  data.memory.forEach(([time, bytes], i) => {
    const left = Math.max(Math.floor(xOf(time, width)), 0);
    const right = Math.min(Math.ceil(xOf(data.memory[i + 1]?.[0] ?? layout.end, width)), width);
    if (right > left) box(pen, "#b9a7e0", left, height, right - left, (-height * bytes) / peak);
  });
  box(pen, FAINT, 0, height - 1, width, 1);
}

// Both axes are logarithmic. Operators with no counted arithmetic are only in the table.
function drawRoofline({ flops, bytes, points }) {
  const [height, left, bottom] = [290, 44, 256];
  const [pen, width] = penFor("roofline", height);
  const top = Math.ceil(Math.log10(flops) + 0.1);
  const clamp = (share) => Math.min(Math.max(share, 0), 1);
  const x = (intensity) => left + clamp((Math.log10(intensity) + 2) / 5) * (width - left - 30);
  const y = (rate) => 20 + clamp((top - Math.log10(rate)) / 4) * (bottom - 20);
  for (let power = -2; power <= 3; power++) {
    box(pen, GRID, x(10 ** power), 20, 1, bottom - 20);
    label(pen, FAINT, +(10 ** power).toPrecision(1), x(10 ** power) - 6, bottom + 10);
  }
  for (let power = top - 4; power <= top; power++) {
    box(pen, GRID, left, y(10 ** power), width - left - 30, 1);
    label(pen, FAINT, +(10 ** power).toPrecision(1), 4, y(10 ** power));
  }
  label(pen, FAINT, "GFLOP/s", 4, 6);
  label(pen, FAINT, "FLOPs per byte", width / 2 - 30, bottom + 26);
  for (const intensity of [Math.max(0.01, 10 ** (top - 4) / bytes), flops / bytes, 1000]) {
    pen.lineTo(x(intensity), y(Math.min(flops, bytes * intensity)));
  }
  pen.stroke();
  points.forEach((point, i) => {
    if (!point.flops) return;
    const [atX, atY] = [x(point.flops / point.bytes), y(point.flops / point.time)];
    box(pen, ACCENT, atX - 3, atY - 3, 6, 6);
    label(pen, INK, i + 1, atX + 5, atY + 5);
  });
}

function draw() {
  drawTimeline();
  if (data.memory.length) drawMemory();
  if (data.roofline) drawRoofline(data.roofline);
}

function show(start, span) {
  view.span = Math.min(span, layout.end - layout.start);
  view.start = Math.min(Math.max(start, layout.start), layout.end - view.span);
  draw();
}

function listen(canvas) {
  const shareOf = (event) =>
    (event.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    const span = Math.max(view.span * Math.exp(pixels / 300), 100);
    show(view.start + shareOf(event) * (view.span - span), span);
  });
  canvas.addEventListener("dblclick", () => show(layout.start, Infinity));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) {
      return show(view.start - (event.movementX / canvas.clientWidth) * view.span, view.span);
    }
    const time = view.start + shareOf(event) * view.span;
    const slack = view.span / canvas.clientWidth;
    const row = Math.floor((event.clientY - canvas.getBoundingClientRect().top) / ROW);
    const bar = layout.bars.find((b) => b.row === row && b.start <= time && time <= b.end + slack);
    const text = bar ? `${bar.name} ${bar.shapes} ${duration(bar.end - bar.start)}` : "";
    byId("hover").textContent = text;
  });
}

document.title = byId("title").textContent = data.title;
byId("summary").textContent =
  `${count(data.eventCount)} events over ${duration(data.activeTime)}, ` +
  `${percent(data.operatorTime / data.activeTime)} of it inside operators.` +
  (data.timeline.leftOut ? ` The timeline omits the ${count(data.timeline.leftOut)} shortest.` : "");
for (const { title, detail } of data.findings) {
  const item = append(byId("findings"), "li");
  append(item, "strong", `${title}. `);
  append(item, "span", detail);
}
if (!data.findings.length) append(byId("findings"), "li", "Nothing stands out.");
fillTimes("operators", "Operator", data.operators);
fillTimes("modules", "Module", data.modules);
byId("modules-section").hidden = !data.modules.length;
byId("memory-section").hidden = !data.memory.length;
byId("roofline-section").hidden = !data.roofline;
if (data.roofline) {
  const { flops, bytes, points } = data.roofline;
  byId("limits").textContent =
    `Measured here: ${flops.toFixed(0)} GFLOP/s and ${bytes.toFixed(0)} GB/s. ` +
    "Cached data and Winograd convolutions can pass it.";
  const rows = points.map((point, i) => [
    point.efficiency,
    `${i + 1}. ${point.name.replace("aten::", "")} ${point.shapes}`,
    duration(point.time),
    point.flops ? (point.flops / point.time).toFixed(1) : "",
    (point.bytes / point.time).toFixed(1),
    percent(point.efficiency),
  ]);
  fillTable("hot", ["Operator", "Time", "GFLOP/s", "GB/s", "Of limit"], rows);
}
listen(byId("timeline"));
addEventListener("resize", draw);
draw();
