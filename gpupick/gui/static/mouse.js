// The mouse in the micrograph.

import { $, OF_FILAMENTS } from "./dom.js";
import { dropHandle, handleAt, moveHandle } from "./filaments.js";
import { distance } from "./geometry.js";
import { brushes, endStroke, extendStroke } from "./marking.js";
import { beforeLeaving } from "./micrograph.js";
import { store, update } from "./store.js";
import { markAt } from "./tools.js";
import { panBy, toStored, zoomBy } from "./viewer.js";

const CLICK_PX = 5; // a press that moves further is a drag
const [LEFT, RIGHT] = [0, 2];
const viewer = $("#viewer");
let press = null;

function placeOf(event) {
  const { left, top } = viewer.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

viewer.onpointerdown = (event) => {
  if (!store.picture || press) return;
  viewer.setPointerCapture(event.pointerId);
  const [place, isLeft] = [placeOf(event), event.button === LEFT];
  const handle = OF_FILAMENTS && isLeft && handleAt(toStored(place));
  press = { last: place, brushes: brushes() && isLeft, handle, drags: false };
  if (press.brushes) extendStroke(toStored(place));
};

// Ignore the second click of a double click, which would remove the mark. Filaments need it to end a line.
viewer.onmousedown = ({ detail }) => {
  if (press) press.repeats = detail > 1 && !OF_FILAMENTS && !store.undone.length;
};

viewer.onpointermove = (event) => {
  const place = placeOf(event);
  if (press?.brushes) {
    if (store.stroke) extendStroke(toStored(place));
  } else if (press && store.picture && (press.drags || distance(press.last, place) > CLICK_PX)) {
    if (press.handle) moveHandle(press.handle, toStored(place));
    else panBy(place[0] - press.last[0], place[1] - press.last[1]);
    press = { ...press, last: place, drags: true };
    viewer.classList.add("dragging");
  }
  update({ pointer: toStored(place), usesKeys: false });
};

viewer.onpointerup = (event) => {
  const isClick = press && !press.drags && !brushes() && store.picture && [LEFT, RIGHT].includes(event.button);
  if (isClick && !press.repeats) {
    const isMistake = event.button === RIGHT || event.shiftKey || event.ctrlKey;
    markAt(isMistake ? "mistakes" : store.tool, toStored(press.last));
  }
  release();
};

function release() {
  if (press?.brushes) endStroke();
  if (press?.handle) dropHandle();
  press = null;
  viewer.classList.remove("dragging");
}

beforeLeaving.push(release);
viewer.onpointercancel = release;
viewer.onpointerleave = () => update({ pointer: null });
viewer.oncontextmenu = (event) => event.preventDefault();
viewer.onwheel = (event) => {
  event.preventDefault();
  // A pinch on a touch pad arrives as a slow wheel with Ctrl held.
  const rate = event.deltaMode ? 0.06 : event.ctrlKey ? 0.01 : 0.002;
  zoomBy(Math.exp(-event.deltaY * rate), placeOf(event));
};
