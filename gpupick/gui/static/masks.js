// Draws what is masked: the automatic mask in slanted lines, and the painted one in a grid.

import { $, colour } from "./dom.js";
import { store, watch } from "./store.js";

const SIDE_PX = 1200;
const TILE_PX = 14;

function tile(name, lines) {
  const context = new OffscreenCanvas(TILE_PX, TILE_PX).getContext("2d");
  context.fillStyle = "#0005";
  context.fillRect(0, 0, TILE_PX, TILE_PX);
  context.scale(TILE_PX, TILE_PX);
  Object.assign(context, { strokeStyle: colour(name), lineWidth: 0.11, globalAlpha: 0.7 });
  context.stroke(new Path2D(lines));
  return context.canvas;
}

const TILES = { junk: tile("junk", "M-1 1L1 -1M-1 2L2 -1M0 2L2 0"), paint: tile("paint", "M0 .5H1M.5 0V1"), clear: tile("junk", "") };

/** Hatch the area that `cover` makes opaque. `cover` draws in stored pixels. */
function hatch(name, isEmpty, cover) {
  const canvas = $(`#${name}-mask`);
  canvas.hidden = isEmpty || !store.header || store.bare || store.preferences[`shows_${name}`] === false;
  if (canvas.hidden) return;
  const { width, height } = store.header;
  const scale = SIDE_PX / Math.max(width, height);
  Object.assign(canvas, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(canvas.width / width, canvas.height / height);
  cover(context, (image) => image && context.drawImage(image, 0, 0, width, height));
  context.resetTransform();
  context.globalCompositeOperation = "source-in";
  context.fillStyle = context.createPattern(TILES[name], "repeat");
  context.fillRect(0, 0, canvas.width, canvas.height);
}

function paint(context, { type, points, radius }) {
  context.globalCompositeOperation = type === "erase" ? "destination-out" : "source-over";
  Object.assign(context, { lineWidth: 2 * radius, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  context.moveTo(...points[0]);
  for (const [x, y] of points) context.lineTo(x + 0.5, y + 0.5);
  context.stroke();
}

/** The strokes of these types that are being drawn or saved. */
const strokesOf = (...types) =>
  [...store.unsaved.filter(({ number }) => number === store.number), store.stroke].filter((one) => one?.points && types.includes(one.type));
const view = (name) => [store.header, store.preferences[`shows_${name}`], store.bare];
const strokes = (...types) => [strokesOf(...types).length, strokesOf(...types).at(-1)];

// The peaks' mask also includes the areas painted before the scan, so those are subtracted.
watch(
  () => [store.peaks?.mask?.src, ...strokes("erase"), ...view("junk")],
  (junk) =>
    hatch("junk", !junk, (context, add) => {
      add(store.peaks.mask);
      context.globalCompositeOperation = "destination-out";
      add(store.saved?.paint);
      for (const each of strokesOf("erase")) paint(context, each);
    }),
);

watch(
  () => [store.saved?.paint?.src, ...strokes("paint", "erase"), ...view("paint")],
  (painted, nStrokes) =>
    hatch("paint", !(painted || nStrokes), (context, add) => {
      add(store.saved?.paint);
      for (const each of strokesOf("paint", "erase")) paint(context, each);
    }),
);

watch(
  () => [...strokes("clear"), store.header],
  (nStrokes) => hatch("clear", !nStrokes, (context) => strokesOf("clear").forEach((each) => paint(context, each))),
);
