// Draws picks and marks over the picture.

import { $, OF_FILAMENTS, clamp, colour } from "./dom.js";
import { brushRadiusPx, paints } from "./editing.js";
import { diameterPx, marks, picks } from "./micrograph.js";
import { store, watch } from "./store.js";
import { axis, circle, corners, cross, crosses, rails, sights } from "./symbols.js";
import { toScreen } from "./viewer.js";

const MOST_STAMP_RADIUS_PX = 100;
const canvas = $("#overlay");
const context = canvas.getContext("2d");

/** A dark rim makes a line show on ice of any brightness. */
function stroke(onto, path, tint, width) {
  for (const [strokeStyle, lineWidth] of [["#0007", width + 1.5], [tint, width]]) {
    Object.assign(onto, { strokeStyle, lineWidth, lineCap: "round", lineJoin: "round" });
    onto.stroke(path);
  }
}

/** The symbol is drawn once and then copied, which is many times quicker without a GPU. */
function atPoints(symbol, items, radius, tint, width) {
  if (!items.length) return;
  const [path, scale] = [new Path2D(), devicePixelRatio];
  const half = Math.ceil((radius + (symbol === sights ? 18 : 5)) * scale);
  symbol(path, radius);
  const drawAt = (onto, x, y) => {
    onto.setTransform(scale, 0, 0, scale, x, y);
    stroke(onto, path, tint, width);
  };
  const stamp = radius < MOST_STAMP_RADIUS_PX && new OffscreenCanvas(2 * half, 2 * half);
  if (stamp) drawAt(stamp.getContext("2d"), half, half);
  const bitmap = stamp && stamp.transferToImageBitmap();
  const [right, bottom] = [canvas.width + half, canvas.height + half];
  context.resetTransform();
  for (const [point] of items) {
    const [x, y] = toScreen(point).map((place) => Math.round(place * scale));
    if (x < -half || y < -half || x > right || y > bottom) continue;
    if (bitmap) context.drawImage(bitmap, x - half, y - half);
    else drawAt(context, x, y);
  }
}

function alongLines(symbol, items, radius, tint, width) {
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  for (const points of items) {
    const path = new Path2D();
    symbol(path, radius, points.map(toScreen));
    stroke(context, path, tint, width);
  }
}

const [outline, SYMBOLS] = OF_FILAMENTS
  ? [alongLines, { picks: axis, particles: rails, mistakes: crosses }]
  : [atPoints, { picks: circle, particles: corners, mistakes: cross }];

function draw() {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.reset();
  if (!store.picture || store.bare) return;
  const radius = (diameterPx() * store.view.zoom) / 2;
  const thin = clamp(radius / 10, OF_FILAMENTS ? 2 : 1.4, 2);
  const layers = [
    ["picks", picks().map(({ points }) => points), thin],
    ["particles", marks().particles, 2.5],
    ["mistakes", marks().mistakes, 3],
  ];
  for (const [name, items, line] of layers) {
    if (!store.hidden.has(name)) outline(SYMBOLS[name], items, radius, colour(name), line);
  }
  const pointer = shownPointer();
  if (store.draft) alongLines(rails, [[...store.draft, pointer ?? store.draft.at(-1)]], radius, "#fff", 1.5);
  if (store.highlight) atPoints(sights, [[store.highlight]], radius, "#fff", 2);
  if (!pointer) return;
  const size = paints() ? brushRadiusPx() * store.view.zoom : radius;
  atPoints(circle, [[pointer]], size, "#fff", 1);
  if (store.usesKeys) atPoints(sights, [[pointer]], size, "#fff", 1);
}

/** It shows the brush, the place that the keys point at, or the size that a mark will have. */
const shownPointer = () => (paints() || store.usesKeys || OF_FILAMENTS || !picks().length ? store.pointer : null);

watch(
  () => [
    ...[store.picture, store.view, store.hidden, store.bare, store.highlight, store.brush, store.draft],
    ...[store.header && diameterPx(), picks(), marks(), shownPointer()],
  ],
  draw,
);
