// A scatter plot of any two columns of the listed rows. A click opens a point; a drag selects.

import { $, colour } from "./dom.js";
import { distance } from "./geometry.js";
import { open, showsDataSet } from "./list.js";
import { COLUMNS, filtered } from "./rows.js";
import { store, update, watch } from "./store.js";
import { circle, cross } from "./symbols.js";

const MARGIN_PX = { left: 48, right: 12, top: 8, bottom: 24 };
const NEAR_PX = 8;
const MANY_POINTS = 1500; // more are drawn as dots
const DOT_PX = 2;
const canvas = $("#plot");
const context = canvas.getContext("2d");
let points = []; // each has its row and its place on the screen
let press = null;

/** Return an axis: its map from values to pixels between `from` and `to`, its ticks and its labels. */
function axisOf(column, values, from, to) {
  let [least, most] = [Math.min, Math.max].map((extreme) => values.reduce((a, b) => extreme(a, b)));
  const room = column.ticks ? 0.5 : (most - least || Math.abs(most) || 1) / 20;
  [least, most] = [least - room, most + room];
  const power = 10 ** Math.floor(Math.log10((most - least) / 5));
  const step = column.ticks ? 1 : power * [1, 2, 5, 10].find((factor) => (most - least) / (factor * power) <= 6);
  const ticks = [];
  for (let i = Math.ceil(least / step); i * step <= most; i++) ticks.push(i * step || 0);
  const label = (value) => column.ticks?.[value].slice(0, 7) ?? value.toLocaleString("en");
  return { place: (value) => from + ((to - from) * (value - least)) / (most - least), ticks, label };
}

function drawAxes(x, y, width, height) {
  Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  const rule = (...box) => Object.assign(context, { fillStyle: colour("line") }).fillRect(...box);
  const write = (textAlign, ...text) => Object.assign(context, { fillStyle: colour("quiet"), textAlign }).fillText(...text);
  for (const value of x.ticks) {
    rule(Math.round(x.place(value)), MARGIN_PX.top, 1, height - MARGIN_PX.top - MARGIN_PX.bottom);
    write("center", x.label(value), x.place(value), height - MARGIN_PX.bottom / 2);
  }
  for (const value of y.ticks) {
    rule(MARGIN_PX.left, Math.round(y.place(value)), width - MARGIN_PX.left - MARGIN_PX.right, 1);
    write("right", y.label(value), MARGIN_PX.left - 5, y.place(value));
  }
}

function draw() {
  if (!showsDataSet()) return;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  context.scale(devicePixelRatio, devicePixelRatio);
  const [across, up] = [store.preferences.plotX, store.preferences.plotY].map((name) => COLUMNS[name]);
  const rows = filtered().filter((row) => across.of(row) !== null && up.of(row) !== null);
  $("#no-points").hidden = rows.length > 0;
  points = [];
  if (!rows.length) return;
  const x = axisOf(across, rows.map(across.of), MARGIN_PX.left, width - MARGIN_PX.right);
  const y = axisOf(up, rows.map(up.of), height - MARGIN_PX.bottom, MARGIN_PX.top);
  drawAxes(x, y, width, height);
  points = rows.map((row) => ({ row, place: [x.place(across.of(row)), y.place(up.of(row))] }));
  const tintOf = (row) => (store.selected.has(row.number) ? "particles" : row.dropped ? "mistakes" : "picks");
  const byTint = Object.groupBy(points, ({ row }) => tintOf(row));
  for (const tint of ["picks", "mistakes", "particles"]) {
    context.fillStyle = context.strokeStyle = colour(tint);
    if (byTint[tint]) (points.length > MANY_POINTS ? drawDots : drawSymbols)(byTint[tint], width, height);
  }
  const current = points.find(({ row }) => row.number === store.number);
  context.strokeStyle = colour("text");
  if (current) context.strokeRect(current.place[0] - 6, current.place[1] - 6, 12, 12);
  if (press?.to) context.strokeRect(...press.from, press.to[0] - press.from[0], press.to[1] - press.from[1]);
}

/** Set the dots as pixels of a coarse image, which is much faster than drawing each. */
function drawDots(some, width, height) {
  const [across, down] = [width, height].map((side) => Math.ceil(side / DOT_PX));
  const [dots, image] = [new OffscreenCanvas(across, down).getContext("2d"), new ImageData(across, down)];
  for (const { place } of some) image.data[4 * (Math.floor(place[1] / DOT_PX) * across + Math.floor(place[0] / DOT_PX)) + 3] = 255;
  dots.putImageData(image, 0, 0);
  Object.assign(dots, { globalCompositeOperation: "source-in", fillStyle: context.fillStyle }).fillRect(0, 0, across, down);
  context.imageSmoothingEnabled = false;
  context.drawImage(dots.canvas, 0, 0, across * DOT_PX, down * DOT_PX);
}

function drawSymbols(some) {
  const path = new Path2D();
  for (const { row, place } of some) (row.dropped ? cross : circle)(path, row.dropped ? 6 : 2.5, place);
  context.fill(path);
  context.stroke(path);
}

export const placeOfRow = (number) => points.find(({ row }) => row.number === number)?.place;

function rowAt(at) {
  const nearer = (best, point) => (distance(point.place, at) < distance(best.place, at) ? point : best);
  return points.reduce(nearer, { place: [at[0] + NEAR_PX, at[1]] }).row;
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  press = { from: [event.offsetX, event.offsetY] };
};

canvas.onpointermove = ({ offsetX, offsetY }) => {
  const at = [offsetX, offsetY];
  if (press && (press.to || distance(press.from, at) > NEAR_PX / 2)) {
    press.to = at;
    const isInside = (place) => place.every((value, axis) => (value - press.from[axis]) * (value - at[axis]) <= 0);
    return update({ selected: new Set(points.filter(({ place }) => isInside(place)).map(({ row }) => row.number)) });
  }
  canvas.title = rowAt(at)?.name ?? "";
  canvas.style.cursor = canvas.title ? "pointer" : "crosshair";
};

canvas.onpointerup = () => {
  const row = press && !press.to && rowAt(press.from);
  press = null;
  if (row) open(row.number);
  draw();
};

watch(() => [showsDataSet(), filtered(), store.selected, store.number, store.preferences.plotX, store.preferences.plotY], draw);
new ResizeObserver(draw).observe(canvas);
