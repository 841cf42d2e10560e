// The panel of layers, threshold, diameter and picture.

import { $, OF_FILAMENTS, colour } from "./dom.js";
import { candidates, diameterPx, lengthOf, marks, picks, threshold } from "./micrograph.js";
import { command } from "./server.js";
import { store, update, watch } from "./store.js";

const BARS = 33;
const shorterSidePx = () => Math.min(store.header.width, store.header.height);

for (const box of document.querySelectorAll("[name=layer]")) {
  box.onchange = () => {
    const unticked = document.querySelectorAll("[name=layer]:not(:checked)");
    update({ hidden: new Set([...unticked].map(({ value }) => value)) });
  };
}

watch(
  () => [picks(), marks()],
  (picked, { particles, mistakes }) => {
    $("#count-picks").value = store.peaks ? picked.length : "";
    $("#count-particles").value = store.saved ? particles.length : "";
    $("#count-mistakes").value = store.saved ? mistakes.length : "";
  },
);

/** Save a setting. The page shows its own value until the server has it. */
async function save(name, body) {
  const shown = store[name];
  await command(name, body);
  if (store[name] === shown) update({ [name]: null });
}

$("#threshold").oninput = ({ target }) => update({ threshold: target.valueAsNumber });
$("#threshold").onchange = ({ target }) => save("threshold", { threshold: target.valueAsNumber });
$("#reset-threshold").onclick = () => save("threshold", {});

function drawHistogram(peaks, least) {
  const canvas = $("#histogram");
  const context = canvas.getContext("2d");
  const counts = new Array(BARS).fill(0);
  for (const { score } of peaks) counts[Math.min(Math.floor(score * BARS), BARS - 1)] += 1;
  const [width, most] = [canvas.width / BARS, Math.max(...counts, 1)];
  context.clearRect(0, 0, canvas.width, canvas.height);
  counts.forEach((count, bar) => {
    const height = Math.max(2, canvas.height * Math.sqrt(count / most)); // or the ends would dwarf the rest
    context.fillStyle = (bar + 0.5) / BARS >= least ? colour("picks") : "#48515f";
    context.fillRect(bar * width + 1, canvas.height - height, width - 3, height);
  });
}

watch(
  () => [candidates(), threshold(), store.state?.threshold],
  (peaks, least, chosen) => {
    drawHistogram(peaks, least);
    $("#threshold").disabled = least === undefined;
    if (least !== undefined) $("#threshold").value = least;
    $("#threshold-value").value = least?.toFixed(2) ?? "";
    $("#reset-threshold").hidden = !Number.isFinite(chosen);
  },
);

function setDiameter(value) {
  update({ diameter: store.header.pixelSize ? { angstrom: value } : { px: value } });
}

$("#diameter").oninput = ({ target }) => {
  const [value] = Object.values(lengthOf(Math.max(shorterSidePx() * 2 ** target.value, 7)));
  setDiameter(Number(value.toPrecision(3)));
};
$("#diameter").onchange = () => save("diameter", store.diameter);
$("#diameter-value").onchange = ({ target }) => {
  if (!target.value || !target.reportValidity()) return;
  setDiameter(target.valueAsNumber);
  save("diameter", store.diameter);
};
$("#reset-diameter").onclick = () => save("diameter", {});

// A slider that is let go where it started reports no change.
for (const name of ["threshold", "diameter"]) {
  const slider = $(`#${name}`);
  slider.onpointerdown = () => {
    const start = slider.value;
    slider.onpointerup = () => slider.value === start && update({ [name]: null });
  };
}

watch(
  () => [store.header, store.header && diameterPx(), Boolean(store.state?.diameter), !store.modelDiameter],
  (header, px, isChosen) => {
    $("#diameter").disabled = $("#diameter-value").disabled = !header;
    $("#reset-diameter").hidden = !isChosen || OF_FILAMENTS;
    $("#size").textContent = "";
    if (!header) return;
    if (!store.diameter) $("#diameter").value = Math.log2(px / shorterSidePx());
    const isGuess = !(isChosen || store.diameter || store.modelDiameter);
    $("#diameter-value").value = isGuess ? "" : Number((px * (header.pixelSize ?? 1)).toPrecision(4));
    $("#unit").textContent = header.pixelSize ? "Å" : "px";
    const scale = header.pixelSize ? ` at ${Number(header.pixelSize.toPrecision(3))} Å` : "";
    $("#size").textContent = `${header.width} × ${header.height}${scale}`;
  },
);

$("#smoothing").oninput = ({ target }) => update({ smoothing: 2 ** target.value });
$("#contrast").oninput = ({ target }) => {
  // A filter is slow without a GPU, so there is none at the usual contrast.
  document.body.style.setProperty("--contrast", target.valueAsNumber ? `contrast(${2 ** target.value})` : "none");
};
