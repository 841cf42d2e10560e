// Keyboard shortcuts and focus.

import { $, clamp, move } from "./dom.js";
import { curate, toggleRejected } from "./curation.js";
import { answerFirst } from "./doubts.js";
import { shortenDraft } from "./filaments.js";
import { redo, undo } from "./history.js";
import { open, selectAll, showsDataSet, step } from "./list.js";
import { brushes, endStroke, extendStroke } from "./marking.js";
import { diameterPx, threshold } from "./micrograph.js";
import { prefer } from "./preferences.js";
import { store, update } from "./store.js";
import { chooseTool, markAt, toolNames } from "./tools.js";
import { bringIntoView, fit, middle, toStored, zoomBy } from "./viewer.js";

const TYPED_INTO = "select, [type=search], [type=number], [type=text]";

function movePointer(dx, dy, isFine) {
  if (!store.picture) return;
  const [x, y] = store.pointer ?? toStored(middle());
  const stepPx = diameterPx() * (isFine ? 0.1 : 0.5);
  const { width, height } = store.header;
  const pointer = [clamp(x + dx * stepPx, 0, width - 1), clamp(y + dy * stepPx, 0, height - 1)];
  update({ pointer, usesKeys: true });
  bringIntoView(pointer);
  giveKeysBack();
}

function useTool() {
  if (!store.picture || !store.pointer) return;
  if (!brushes()) return markAt(store.tool, store.pointer);
  extendStroke(store.pointer);
  endStroke();
}

const toolByNumber = ({ key }) => toolNames()[key - 1] && chooseTool(toolNames()[key - 1]);
const moveThreshold = (by) => threshold() !== undefined && move($("#threshold"), threshold() + by);
const undoLast = () => (store.draft ? shortenDraft() : undo());

const EVERYWHERE = {
  arrowleft: ({ shiftKey }) => step(-1, shiftKey),
  arrowright: ({ shiftKey }) => step(1, shiftKey),
  arrowup: ({ shiftKey }) => step(-1, shiftKey, true),
  arrowdown: ({ shiftKey }) => step(1, shiftKey, true),
  "[": () => moveThreshold(-0.02),
  "]": () => moveThreshold(0.02),
  t: () => prefer({ view: showsDataSet() ? "micrograph" : "dataset" }),
  "/": () => $("#search").select(),
  c: () => $("#open-classes:not([hidden])")?.click(),
  "?": () => $("#open-help").click(),
};

const IN_MICROGRAPH = {
  ...EVERYWHERE,
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, toolByNumber])),
  w: ({ shiftKey }) => movePointer(0, -1, shiftKey),
  a: ({ shiftKey }) => movePointer(-1, 0, shiftKey),
  s: ({ shiftKey }) => movePointer(0, 1, shiftKey),
  d: ({ shiftKey }) => movePointer(1, 0, shiftKey),
  enter: ({ repeat }) => repeat || useTool(),
  escape: () => update({ draft: null, message: null }),
  backspace: () => store.draft && shortenDraft(),
  y: ({ repeat }) => repeat || answerFirst("particles"),
  n: ({ repeat }) => repeat || answerFirst("mistakes"),
  x: ({ repeat }) => repeat || toggleRejected(),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  0: fit,
  h: () => update({ bare: true }),
  i: () => prefer({ invert: !store.preferences.invert }),
};

const IN_DATA_SET = {
  ...EVERYWHERE,
  enter: () => open(store.number),
  escape: () => update({ selected: new Set(), message: null }),
  x: ({ repeat }) => repeat || curate(false),
  a: ({ repeat }) => repeat || curate(true),
};

const WITH_CTRL = {
  z: ({ shiftKey }) => (shiftKey ? redo() : undoLast()),
  y: redo,
  a: () => showsDataSet() && selectAll(),
};

/** A control that has the focus keeps the keys that it needs. */
function isTaken(target, key) {
  if ($("dialog[open]") || target.matches(TYPED_INTO)) return true;
  if (key === "enter") return target.matches("button");
  return key.startsWith("arrow") && target.matches("[type=range], [type=radio]");
}

function giveKeysBack() {
  if (!$("dialog[open]")) $(showsDataSet() ? "#list" : "#viewer").focus({ preventScroll: true });
  if (document.activeElement.matches("body > :not(dialog) :is(input, button, select)")) document.activeElement.blur();
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (["enter", "escape"].includes(key) && !$("dialog[open]") && event.target.matches("[type=search], [type=number]")) {
    event.preventDefault();
    return giveKeysBack(); // leaving an input commits its value
  }
  const hasCtrl = (event.ctrlKey || event.metaKey) && !event.altKey; // AltGr counts as both
  const action = (hasCtrl ? WITH_CTRL : showsDataSet() ? IN_DATA_SET : IN_MICROGRAPH)[key];
  if (!action || isTaken(event.target, key) || (event.altKey && key.startsWith("arrow"))) return;
  event.preventDefault();
  action(event);
});

for (const type of ["keyup", "blur"]) addEventListener(type, () => update({ bare: false }));

// After a mouse click on a control, move the focus back to the view. A keyboard click has `detail` 0.
addEventListener("click", ({ target, detail }) => {
  const control = target.closest("label")?.control ?? target;
  const isByMouse = detail || target.matches(":hover, label:hover > *");
  if (isByMouse && !control.matches(TYPED_INTO) && !target.closest("dialog")) giveKeysBack();
});
addEventListener("change", ({ target }) => target.matches("select:hover") && giveKeysBack());
for (const dialog of document.querySelectorAll("dialog")) dialog.addEventListener("close", giveKeysBack);

$("#undo").onclick = undoLast;
$("#redo").onclick = redo;
