// Places the picture. The browser itself moves and scales it, which keeps panning smooth.

import { $, clamp } from "./dom.js";
import { store, update, watch } from "./store.js";

const MARGIN_PX = 10;
const MOST_ZOOM = 40; // relative to the zoom that fits the whole micrograph
const MOST_SCALE_PX = 160;
const viewer = $("#viewer");
const canvas = $("#picture");
let isFitted = true;

export function toScreen([x, y]) {
  const { view } = store;
  return [view.x + view.zoom * (x + 0.5), view.y + view.zoom * (y + 0.5)];
}

export function toStored([x, y]) {
  const { view } = store;
  return [(x - view.x) / view.zoom - 0.5, (y - view.y) / view.zoom - 0.5];
}

export const middle = () => [viewer.clientWidth / 2, viewer.clientHeight / 2];

function fittingZoom() {
  const room = middle().map((half) => Math.max(2 * (half - MARGIN_PX), 1));
  return Math.min(room[0] / store.header.width, room[1] / store.header.height);
}

/** Set the view, clamped so that the picture always covers the viewer's centre. */
function place(x, y, zoom) {
  const [midX, midY] = middle();
  x = clamp(x, midX - zoom * store.header.width, midX);
  y = clamp(y, midY - zoom * store.header.height, midY);
  isFitted = false;
  update({ view: { x, y, zoom } });
}

export function centreOn([x, y], leastZoom = store.view.zoom) {
  const [[midX, midY], zoom] = [middle(), Math.max(leastZoom, fittingZoom())];
  place(midX - zoom * (x + 0.5), midY - zoom * (y + 0.5), zoom);
}

export function fit() {
  if (!store.header) return;
  centreOn([(store.header.width - 1) / 2, (store.header.height - 1) / 2], 0);
  isFitted = true;
}

export function panBy(dx, dy) {
  if (store.header) place(store.view.x + dx, store.view.y + dy, store.view.zoom);
}

export function zoomBy(factor, [atX, atY] = middle()) {
  if (!store.header) return;
  const { x, y, zoom } = store.view;
  if (zoom * factor <= fittingZoom()) return fit();
  factor = Math.min(factor, (MOST_ZOOM * fittingZoom()) / zoom);
  place(atX + (x - atX) * factor, atY + (y - atY) * factor, zoom * factor);
}

export function bringIntoView(point) {
  const [x, y] = toScreen(point);
  const room = 4 * MARGIN_PX;
  if (isFitted) return;
  panBy(clamp(x, room, viewer.clientWidth - room) - x, clamp(y, room, viewer.clientHeight - room) - y);
}

// A zoomed view is kept from one micrograph to the next of the same shape.
let lastShape;
watch(
  () => [store.header],
  (header) => {
    if (!header) return;
    const shape = `${header.width} ${header.height}`;
    if (isFitted || shape !== lastShape) fit();
    lastShape = shape;
  },
);

// The filter is applied once, to the canvas. A CSS filter would slow every frame without a GPU.
watch(
  () => [store.picture, store.preferences.contrast, store.preferences.brightness, store.preferences.invert],
  (picture, contrast, brightness, invert) => {
    $("#stage").hidden = !picture;
    if (!picture) return;
    const { width, height } = picture.bitmap;
    Object.assign(canvas, { width, height });
    canvas.style.width = `${width * picture.stepPx}px`;
    const context = canvas.getContext("2d");
    context.filter = `invert(${Number(invert)}) contrast(${2 ** contrast}) brightness(${2 ** brightness})`;
    context.drawImage(picture.bitmap, 0, 0);
  },
);

watch(
  () => [store.header, store.view.zoom],
  (header, zoom) => {
    $("#scale").hidden = !header;
    if (!header) return;
    const perScreenPx = (header.pixelSize ?? 1) / zoom;
    const power = 10 ** Math.floor(Math.log10(MOST_SCALE_PX * perScreenPx));
    const length = power * [5, 2, 1].find((factor) => factor * power <= MOST_SCALE_PX * perScreenPx);
    $("#scale").style.width = `${length / perScreenPx}px`;
    $("#scale").textContent = `${length.toLocaleString("en")} ${header.pixelSize ? "Å" : "px"}`;
  },
);

watch(
  () => [store.view],
  ({ x, y, zoom }) => ($("#stage").style.transform = `translate(${x}px, ${y}px) scale(${zoom})`),
);

new ResizeObserver(() => viewer.clientWidth && (isFitted ? fit() : panBy(0, 0))).observe(viewer);
$("#zoom-in").onclick = () => zoomBy(1.5);
$("#zoom-out").onclick = () => zoomBy(1 / 1.5);
$("#fit").onclick = fit;
