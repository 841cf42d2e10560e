// Draws what is masked: carbon and ice in slanted lines, and painted areas in a grid.

import { $, colour } from "./dom.js";
import { store, watch } from "./store.js";

const SIDE_PX = 1200;
const TILE_PX = 14;
const shown = $("#masks").getContext("2d");

function pattern(name, lines) {
  const tile = new OffscreenCanvas(TILE_PX, TILE_PX).getContext("2d");
  tile.fillStyle = "#0005";
  tile.fillRect(0, 0, TILE_PX, TILE_PX);
  tile.scale(TILE_PX, TILE_PX);
  Object.assign(tile, { strokeStyle: colour(name), lineWidth: 0.11, globalAlpha: 0.7 });
  tile.stroke(new Path2D(lines));
  return shown.createPattern(tile.canvas, "repeat");
}

const SLANTED = pattern("junk", "M-1 1L1 -1M-1 2L2 -1M0 2L2 0");
const GRID = pattern("paint", "M0 .5H1M.5 0V1");

/** Return a canvas that is opaque where a mask's picture is, and takes stored pixels. */
function areaOf(image) {
  const { width, height } = store.header;
  const area = new OffscreenCanvas(shown.canvas.width, shown.canvas.height).getContext("2d");
  area.scale(area.canvas.width / width, area.canvas.height / height);
  if (image) area.drawImage(image, 0, 0, width, height);
  return area;
}

function paint(area, { points, radius, erases }) {
  area.globalCompositeOperation = erases ? "destination-out" : "source-over";
  Object.assign(area, { lineWidth: 2 * radius, lineCap: "round", lineJoin: "round" });
  area.beginPath();
  area.moveTo(...points[0]);
  for (const [x, y] of points) area.lineTo(x + 0.5, y + 0.5);
  area.stroke();
}

function showIn(area, fillStyle) {
  area.resetTransform();
  Object.assign(area, { globalCompositeOperation: "source-in", fillStyle });
  area.fillRect(0, 0, area.canvas.width, area.canvas.height);
  shown.drawImage(area.canvas, 0, 0);
}

function draw(header, junk, painted, hidden, bare) {
  const unsaved = store.unsaved.filter(({ number, points }) => points && number === store.number);
  const strokes = [...unsaved, store.stroke].filter(Boolean);
  shown.canvas.hidden = !header || bare || !(junk || painted || strokes.length);
  if (shown.canvas.hidden) return;
  const scale = SIDE_PX / Math.max(header.width, header.height);
  shown.canvas.width = Math.ceil(header.width * scale);
  shown.canvas.height = Math.ceil(header.height * scale);
  Object.assign(shown.canvas.style, { width: `${header.width}px`, height: `${header.height}px` });
  if (junk && !hidden.has("junk")) showIn(areaOf(junk), SLANTED);
  if ((painted || strokes.length) && !hidden.has("paint")) {
    const area = areaOf(painted);
    for (const stroke of strokes) paint(area, stroke);
    shown.globalCompositeOperation = "destination-out";
    shown.drawImage(area.canvas, 0, 0);
    shown.globalCompositeOperation = "source-over";
    showIn(area, GRID);
  }
}

const nUnsavedStrokes = () => store.unsaved.filter(({ points }) => points).length;

watch(
  () => [store.header, store.peaks?.mask, store.saved?.paint, store.hidden, store.bare, store.stroke, nUnsavedStrokes()],
  draw,
);
