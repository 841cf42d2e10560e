// Draws picks as circles, marked particles as corners and mistakes as crosses.

import { $, clamp, colour } from "./dom.js";
import { brushRadiusPx } from "./editing.js";
import { diameterPx, marks, picks } from "./micrograph.js";
import { store, watch } from "./store.js";
import { toScreen } from "./viewer.js";

const canvas = $("#overlay");
const context = canvas.getContext("2d");
const CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];

function circle(path, x, y, radius) {
  path.moveTo(x + radius, y);
  path.arc(x, y, radius, 0, 2 * Math.PI);
}

function corners(path, x, y, radius) {
  const [far, near] = [radius + 2, radius * 0.45];
  for (const [dx, dy] of CORNERS) {
    path.moveTo(x + dx * near, y + dy * far);
    path.lineTo(x + dx * far, y + dy * far);
    path.lineTo(x + dx * far, y + dy * near);
  }
}

function cross(path, x, y, radius) {
  for (const [dx, dy] of CORNERS) {
    path.moveTo(x, y);
    path.lineTo(x + dx * radius * 0.6, y + dy * radius * 0.6);
  }
}

function sights(path, x, y, radius) {
  for (const [dx, dy] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) {
    path.moveTo(x + dx * (radius + 3), y + dy * (radius + 3));
    path.lineTo(x + dx * (radius + 14), y + dy * (radius + 14));
  }
}

/** A dark rim makes a line show on ice of any brightness. */
function outline(symbol, items, radius, tint, width) {
  const reach = radius + 16;
  const paths = [];
  for (const points of items) {
    const [x, y] = toScreen(points[0]);
    if (x < -reach || y < -reach || x > canvas.clientWidth + reach || y > canvas.clientHeight + reach) continue;
    paths.push(new Path2D()); // many small paths are drawn sooner than one large
    symbol(paths.at(-1), x, y, radius);
  }
  for (const [strokeStyle, lineWidth] of [["#0007", width + 1.5], [tint, width]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    for (const path of paths) context.stroke(path);
  }
}

function draw() {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  if (!store.picture || store.bare) return;
  context.lineCap = context.lineJoin = "round";
  const radius = (diameterPx() * store.view.zoom) / 2;
  const thin = clamp(radius / 10, 1, 2);
  const layers = [
    ["picks", circle, picks().map(({ points }) => points), thin],
    ["particles", corners, marks().particles, thin + 0.75],
    ["mistakes", cross, marks().mistakes, thin + 1.25],
  ];
  for (const [name, symbol, items, line] of layers) {
    if (!store.hidden.has(name)) outline(symbol, items, radius, colour(name), line);
  }
  if (store.highlight) outline(sights, [store.highlight], radius, "#fff", 2);
  const pointer = shownPointer();
  if (!pointer) return;
  const size = paints() ? brushRadiusPx() * store.view.zoom : radius;
  outline(circle, [[pointer]], size, "#fff", 1);
  if (store.usesKeys) outline(sights, [[pointer]], size, "#fff", 1);
}

export const paints = () => store.tool === "paint" || store.tool === "erase";

/** It shows the brush, the place that the keys point at, or the diameter while there are no picks. */
const shownPointer = () => (paints() || store.usesKeys || !picks().length ? store.pointer : null);

watch(
  () => [
    ...[store.picture, store.view, store.hidden, store.bare, store.highlight, store.brush],
    ...[store.header && diameterPx(), picks(), marks(), shownPointer()],
  ],
  draw,
);
