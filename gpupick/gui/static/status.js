// Says whether the picks are current, and what has gone wrong.

import { $, sentence } from "./dom.js";
import { retrace } from "./editing.js";
import { store, watch } from "./store.js";

function status() {
  const { state, saved, peaks, unsaved } = store;
  if (!state || store.offline) return ["busy", "Connecting"];
  if (unsaved.length || store.diameter || saved?.changes > state.marks.changes) return ["busy", "Saving"];
  if (state.training.busy) return ["busy", state.generation ? "Saved; learning" : "Training the first model"];
  if (state.training.error) return ["failed", "Saved, but not learned"];
  const hasPicks = peaks?.key === state.peaksKey && saved?.changes === state.marks.changes;
  const isShown = store.fault || store.peaksFault || (store.picture && hasPicks);
  if (!isShown) return ["busy", store.picture ? "Picking" : "Loading"];
  return ["settled", state.areFilesCurrent ? "Saved; the files hold these picks" : "Marks saved; pick all to write the picks"];
}

watch(status, (kind, text) => {
  $("#status").dataset.status = kind;
  $("#status").value = text;
});

function notice() {
  const { busy, error } = store.state?.training ?? {};
  if (store.complaint) return store.complaint;
  if (error && !busy) return `The model could not be trained: ${error}`;
  if (store.fault) return "";
  if (store.peaksFault) return `No picks here: ${store.peaksFault}`;
  return store.peaks?.remark ? `This micrograph is ${store.peaks.remark}` : "";
}

watch(
  () => [notice(), store.fault],
  (text, fault) => {
    $("#notice").hidden = !text;
    $("#notice span").textContent = sentence(text);
    $("#bad").hidden = !fault;
    $("#bad p").textContent = fault;
  },
);

watch(
  () => [!store.picture && !store.fault, store.state?.generation === 0 && store.state.training.busy && !store.peaks],
  (isLoading, awaitsModel) => {
    $("#loading").hidden = !isLoading;
    $("#first-model").hidden = !awaitsModel;
  },
);

watch(
  () => [store.state?.marks.canUndo, store.state?.marks.canRedo],
  (canUndo, canRedo) => {
    $("#undo").disabled = !canUndo;
    $("#redo").disabled = !canRedo;
  },
);
for (const step of ["undo", "redo"]) $(`#${step}`).onclick = () => retrace(step);

// Without the server nothing could be saved, so the page takes no marks.
watch(
  () => [store.offline],
  (offline) => (offline ? $("#offline").showModal() : $("#offline").close()),
);
$("#offline").onclose = () => store.offline && $("#offline").showModal();
$("#open-help").onclick = () => $("#help").showModal();
