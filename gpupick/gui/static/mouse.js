// The mouse in the micrograph, and the choice of tool.

import { $, OF_FILAMENTS } from "./dom.js";
import { distance, endStroke, extendStroke, markAt, paints } from "./editing.js";
import { store, update, watch } from "./store.js";
import { panBy, toStored, zoomBy } from "./viewer.js";

const CLICK_PX = 5; // a press that moves further is a drag
const DOUBLE_CLICK_MS = 350;
const [LEFT, RIGHT] = [0, 2];
const viewer = $("#viewer");
let press = null;
let lastClick = null;

/** The second half of a double click would take the mark back. A filament is ended by one. */
function repeatsClick({ button, timeStamp }, place) {
  const last = lastClick;
  lastClick = { button, timeStamp, place };
  const isSoon = last?.button === button && timeStamp - last.timeStamp < DOUBLE_CLICK_MS;
  return !OF_FILAMENTS && isSoon && distance(last.place, place) <= CLICK_PX;
}

function placeOf(event) {
  const { left, top } = viewer.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

viewer.onpointerdown = (event) => {
  if (!store.picture || press) return;
  viewer.setPointerCapture(event.pointerId);
  const place = placeOf(event);
  press = { last: place, paints: paints() && event.button === LEFT, pans: false };
  if (press.paints) extendStroke(toStored(place));
};

viewer.onpointermove = (event) => {
  const place = placeOf(event);
  if (press?.paints) {
    if (store.stroke) extendStroke(toStored(place));
  } else if (press && (press.pans || distance(press.last, place) > CLICK_PX)) {
    panBy(place[0] - press.last[0], place[1] - press.last[1]);
    press = { last: place, pans: true };
    viewer.classList.add("panning");
  }
  update({ pointer: toStored(place), usesKeys: false });
};

viewer.onpointerup = (event) => {
  if (press && !press.pans && !paints() && store.picture && [LEFT, RIGHT].includes(event.button)) {
    if (repeatsClick(event, press.last)) return;
    const isMistake = event.button === RIGHT || event.shiftKey || event.ctrlKey;
    markAt(isMistake ? "mistakes" : store.tool, toStored(press.last));
  }
};

viewer.onlostpointercapture = () => {
  if (press?.paints) endStroke();
  press = null;
  viewer.classList.remove("panning");
};

viewer.onpointerleave = () => update({ pointer: null });
viewer.oncontextmenu = (event) => event.preventDefault();
viewer.onwheel = (event) => {
  event.preventDefault();
  // A pinch on a touch pad arrives as a slow wheel with Ctrl held.
  const rate = event.deltaMode ? 0.06 : event.ctrlKey ? 0.01 : 0.002;
  zoomBy(Math.exp(-event.deltaY * rate), placeOf(event));
};

$("#tools").onchange = ({ target }) => update({ tool: target.value, stroke: null, draft: null });
$("#brush").oninput = ({ target }) => update({ brush: 2 ** target.value });

watch(
  () => [store.tool],
  (tool) => {
    $("#hint").textContent = $(`#tools [value=${tool}]`).dataset.hint;
    $("#brush-size").hidden = !paints();
  },
);
