// The counts on this micrograph, its scale, and the particles' size.

import { $, OF_FILAMENTS, showValue } from "./dom.js";
import { act } from "./history.js";
import { diameterPx, lengthOf, lowPassPx, marks, marksOf, picks } from "./micrograph.js";
import { store, update, watch } from "./store.js";

const LEAST_DIAMETER_PX = 7;
const shorterSidePx = () => Math.min(store.header.width, store.header.height);
const inUnits = (px, digits) => Number((px * (store.header.pixelSize ?? 1)).toPrecision(digits));

watch(
  () => [picks(), marks(), store.peaks],
  (picked) => {
    $("#count-picks").value = store.peaks ? picked.length : "";
    if (OF_FILAMENTS) $("#count-segments").value = store.peaks?.segments?.length ?? "";
    for (const kind of ["particles", "mistakes", "rejected"]) $(`#count-${kind}`).value = store.saved ? marksOf(kind).length : "";
    $("#count-rejected").parentElement.hidden = !marksOf("rejected").length;
  },
);

/** The new value is shown until the server has saved it. */
async function saveDiameter(value) {
  update({ diameter: value });
  await act({ type: "diameter", number: store.number, value });
  if (store.diameter === value) update({ diameter: null });
}

const sized = (value) => (store.header.pixelSize ? { angstrom: value } : { px: value });

$("#diameter").oninput = ({ target }) => {
  const [value] = Object.values(lengthOf(Math.max(shorterSidePx() * 2 ** target.value, LEAST_DIAMETER_PX)));
  update({ diameter: sized(Number(value.toPrecision(3))) });
};
$("#diameter").onchange = () => store.diameter && saveDiameter(store.diameter);
$("#diameter-value").onchange = ({ target }) => target.value && target.reportValidity() && saveDiameter(sized(target.valueAsNumber));
$("#reset-diameter").onclick = () => saveDiameter(null);

const savePixelSize = (value) => act({ type: "pixelSize", number: store.number, value });
$("#pixel-size").onchange = ({ target }) => target.reportValidity() && savePixelSize(target.value ? target.valueAsNumber : null);
$("#reset-pixel-size").onclick = () => savePixelSize(null);

// A slider released where it started fires no change event, so its temporary value is cleared here.
for (const name of ["threshold", "diameter"]) {
  const slider = $(`#${name}`);
  slider.onpointerdown = () => {
    const start = slider.value;
    slider.onpointerup = () => slider.value === start && update({ [name]: null });
  };
}

watch(
  () => [store.header, store.header && diameterPx(), Boolean(store.state?.diameter), !store.modelDiameter, store.diameter],
  (header, px, isChosen) => {
    $("#diameter").disabled = $("#diameter-value").disabled = !header;
    $("#reset-diameter").hidden = !isChosen || OF_FILAMENTS;
    if (!header) return;
    if (!store.diameter) $("#diameter").value = Math.log2(px / shorterSidePx());
    const isKnown = [store.diameter, store.state?.diameter, store.modelDiameter].some((size) => size?.px || (size && header.pixelSize));
    showValue($("#diameter-value"), isKnown ? inUnits(px, 4) : "");
  },
);

// An error message also resets the input, which clears a rejected value.
watch(
  () => [store.header, store.state?.pixelSize, store.message?.isFault],
  (header, chosen) => {
    $("#reset-pixel-size").hidden = !chosen;
    $("#pixel-size").disabled = !header;
    showValue($("#pixel-size"), header?.pixelSize ? Number(header.pixelSize.toPrecision(5)) : "");
    $("#size").textContent = header ? `${header.width} × ${header.height}` : "";
    if (header) for (const unit of document.querySelectorAll(".unit")) unit.textContent = header.pixelSize ? "Å" : "px";
  },
);

watch(
  () => [lowPassPx(), store.header],
  (px) => ($("#low-pass").placeholder = px ? inUnits(px, 2) : ""),
);

watch(
  () => [store.header?.path ?? store.rows[store.number]?.name ?? ""],
  (path) => {
    $("#file-name").title = path;
    $("#file-name bdi").textContent = path.split("/").at(-1);
  },
);
