// Draws picks and marks over the picture.

import { $, OF_FILAMENTS, clamp, colour } from "./dom.js";
import { movableAt } from "./filaments.js";
import { pointsOf } from "./geometry.js";
import { brushRadiusPx, brushes } from "./marking.js";
import { diameterPx, marks, marksOf, picks } from "./micrograph.js";
import { store, watch } from "./store.js";
import { axis, bar, circle, corners, cross, crosses, lookOfSpecies, rails, sights, smallCross, tintOfScore } from "./symbols.js";
import { toScreen } from "./viewer.js";

const MOST_STAMP_RADIUS_PX = 100;
const HANDLE_PX = 3;
const canvas = $("#overlay");
const context = canvas.getContext("2d");

/** A dark outline keeps a line visible on ice of any brightness. */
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
  const half = Math.ceil((radius + (symbol === sights ? 18 : 7)) * scale);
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
  : [atPoints, { picks: circle, particles: corners, mistakes: cross, rejected: smallCross }];

function drawPicks(radius) {
  const { byScore, shows_picks, shows_segments } = store.preferences;
  const line = clamp(radius / 10, OF_FILAMENTS ? 2 : 1.4, 2);
  const byTint = Map.groupBy(picks(), ({ score }) => (byScore ? tintOfScore(score) : colour("picks")));
  if (shows_picks) for (const [tint, own] of byTint) outline(SYMBOLS.picks, pointsOf(own), radius, tint, line);
  if (!shows_segments) return;
  const heading = ([x, y, degrees]) => [[x, y], [x + Math.cos((degrees * Math.PI) / 180), y + Math.sin((degrees * Math.PI) / 180)]];
  alongLines(bar, store.peaks?.segments?.map(heading) ?? [], radius, colour("segments"), 1.2);
}

function drawMarks(radius) {
  for (const [kind, line] of [["rejected", 2], ["particles", 2.5], ["mistakes", 3]]) {
    const items = marksOf(kind).filter((mark) => mark !== store.moved?.drawn);
    if (store.preferences[`shows_${kind}`]) outline(SYMBOLS[kind], items, radius, colour(kind), line);
  }
  store.state?.species.forEach((name, i) => {
    const { symbol, tint } = lookOfSpecies(i);
    atPoints(symbol, marksOf(`species/${name}`), radius, tint, 2.5);
  });
}

function drawPointer(radius) {
  const pointer = shownPointer();
  const line = store.draft ? [...store.draft, pointer ?? store.draft.at(-1)] : store.moved?.points;
  if (line) alongLines(rails, [line], radius, "#fff", 1.5);
  const handles = OF_FILAMENTS ? ((store.moved ?? movableAt(pointer))?.points ?? []) : [];
  atPoints(circle, handles.map((point) => [point]), HANDLE_PX, "#fff", 3);
  if (store.highlight) atPoints(sights, [[store.highlight]], radius, "#fff", 2);
  if (!pointer) return;
  const size = brushes() ? brushRadiusPx() * store.view.zoom : (diameterPx() * store.view.zoom) / 2;
  atPoints(circle, [[pointer]], size, "#fff", 1);
  if (store.usesKeys) atPoints(sights, [[pointer]], size, "#fff", 1);
}

function draw() {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.reset();
  if (!store.picture || store.bare) return;
  const radius = (store.preferences.circle * diameterPx() * store.view.zoom) / 2;
  for (const part of [drawPicks, drawMarks, drawPointer]) part(radius);
}

/** The pointer is drawn to show the brush, the keyboard cursor, or the size of a new mark. */
const shownPointer = () => (brushes() || store.usesKeys || OF_FILAMENTS || !picks().length ? store.pointer : null);

watch(
  () => [
    ...[store.picture, store.view, store.preferences, store.bare, store.highlight, store.draft, store.moved],
    ...[store.header && diameterPx(), picks(), marks(), shownPointer(), store.state?.species.length],
  ],
  draw,
);
