// The keyboard. Most keys press a control of the page.

import { $, clamp, move } from "./dom.js";
import { answerFirst } from "./doubts.js";
import { endStroke, extendStroke, markAt, paints, retrace } from "./editing.js";
import { step } from "./list.js";
import { diameterPx, threshold } from "./micrograph.js";
import { store, update } from "./store.js";
import { bringIntoView, fit, middle, toStored, zoomBy } from "./viewer.js";

function movePointer(dx, dy, isFine) {
  if (!store.picture) return;
  const [x, y] = store.pointer ?? toStored(middle());
  const stepPx = diameterPx() * (isFine ? 0.1 : 0.5);
  const { width, height } = store.header;
  const pointer = [clamp(x + dx * stepPx, 0, width - 1), clamp(y + dy * stepPx, 0, height - 1)];
  update({ pointer, usesKeys: true });
  bringIntoView(pointer);
  $("#viewer").focus();
}

function useTool() {
  if (!store.picture || !store.pointer) return;
  if (!paints()) return markAt(store.tool, store.pointer);
  extendStroke(store.pointer);
  endStroke();
}

const chooseTool = ({ key }) => $("#tools").querySelectorAll("input")[key - 1].click();
const moveThreshold = (by) => store.peaks && move($("#threshold"), threshold() + by);

const ACTIONS = {
  arrowleft: () => step(-1),
  arrowright: () => step(1),
  arrowup: () => step(-1),
  arrowdown: () => step(1),
  1: chooseTool,
  2: chooseTool,
  3: chooseTool,
  4: chooseTool,
  w: ({ shiftKey }) => movePointer(0, -1, shiftKey),
  a: ({ shiftKey }) => movePointer(-1, 0, shiftKey),
  s: ({ shiftKey }) => movePointer(0, 1, shiftKey),
  d: ({ shiftKey }) => movePointer(1, 0, shiftKey),
  enter: ({ repeat }) => repeat || useTool(),
  escape: () => update({ draft: null }),
  y: ({ repeat }) => repeat || answerFirst("particles"),
  n: ({ repeat }) => repeat || answerFirst("mistakes"),
  "[": () => moveThreshold(-0.02),
  "]": () => moveThreshold(0.02),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  0: fit,
  h: () => update({ bare: true }),
  c: () => $("#open-classes:not([hidden])")?.click(),
  "?": () => $("#open-help").click(),
};

const WITH_CTRL = {
  z: ({ shiftKey }) => retrace(shiftKey ? "redo" : "undo"),
  y: () => retrace("redo"),
};

/** A control that has the focus keeps the keys that it needs. */
function isTaken(target, key) {
  if ($("dialog[open]") || target.matches("[type=search], [type=number]")) return true;
  if (key === "enter") return target.matches("button");
  return key.startsWith("arrow") && target.matches("[type=range]");
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const hasCtrl = (event.ctrlKey || event.metaKey) && !event.altKey; // AltGr counts as both
  const action = (hasCtrl ? WITH_CTRL : ACTIONS)[key];
  if (!action || isTaken(event.target, key) || (event.altKey && key.startsWith("arrow"))) return;
  event.preventDefault();
  action(event);
});

for (const type of ["keyup", "blur"]) addEventListener(type, () => update({ bare: false }));

// What was used with the mouse gives the keys back to the micrograph.
addEventListener("pointerup", ({ target }) => {
  if (target.matches("[type=range]")) setTimeout(() => $("#viewer").focus());
});
