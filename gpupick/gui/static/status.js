// Says whether the picks are saved, learned and written, and what has gone wrong.

import { $, counted, sentence } from "./dom.js";
import { showsDataSet } from "./list.js";
import { lowPassPx } from "./micrograph.js";
import { store, update, watch } from "./store.js";

/** Describe the coordinate files, or return "" while they are being checked. */
function filesText({ plan, survey, training }) {
  if (survey.plan !== plan || training.busy || !survey.usable) return "";
  const { current, edited } = survey.files;
  if (survey.areFilesCurrent) return `the files hold these picks${edited ? `, but for ${edited} edited` : ""}`;
  if (!current || current + edited === survey.usable) return "pick all to write the picks";
  return `${current.toLocaleString("en")} of ${counted(survey.usable, "file")} hold these picks; pick all to write the rest`;
}

function unsavedText() {
  const acts = store.unsaved.filter(({ id }) => id);
  return acts.length ? counted(acts.length, acts.every(({ type }) => type === "mark") ? "mark" : "change") : "";
}

function status() {
  const { state, saved, unsaved } = store;
  if (!state || store.offline) return ["busy", unsavedText() ? `${unsavedText()} not saved` : "Connecting"];
  if (unsaved.length || store.diameter || saved?.changes > state.marks.changes) return ["busy", `Saving ${unsavedText()}`];
  if (state.training.busy) return ["busy", state.generation ? "Saved; learning" : "Training the first model"];
  if (state.training.error) return ["failed", "Saved, but not learned"];
  const hasPicks = store.peaksKey === state.peaksKey && saved?.changes === state.marks.changes;
  const isShown = store.fault || store.peaksFault || (store.picture?.lowPass === lowPassPx() && hasPicks);
  if (!isShown) return ["busy", store.picture && !hasPicks ? "Picking" : "Loading"];
  if (state.picking.busy) return ["settled", "Saved; writing the picks"];
  return ["settled", ["Saved", filesText(state)].filter(Boolean).join("; ")];
}

watch(status, (kind, text) => {
  $("#status").dataset.status = kind;
  $("#status").value = $("#status").title = text;
});

function notice() {
  const { training: { busy, error } = {}, survey, lacksModel } = store.state ?? {};
  if (store.message) return store.message.text;
  if (error && !busy) return `The model could not be trained: ${error}`;
  if (survey?.fault) return `The folder cannot be followed: ${survey.fault}`;
  if (store.fault || showsDataSet()) return "";
  if (store.peaksFault) return `No picks here: ${store.peaksFault}`;
  if (store.rows[store.number]?.file === "edited") {
    return "This micrograph's coordinate file was edited, so Pick all leaves it. Delete it to write these picks.";
  }
  if (lacksModel && !busy) return "These are the folder's picks, and their model is not in it. A correction trains a new one on them.";
  return store.peaks?.remark || (store.state?.doubts.join(". ") ?? "");
}

watch(
  () => [notice(), store.fault, store.message],
  (text, fault, message) => {
    $("#notice").hidden = !text;
    $("#notice").classList.toggle("news", Boolean(message && !message.isFault));
    $("#notice span").textContent = sentence(text);
    $("#dismiss").hidden = !message;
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
  () => [store.done.length || store.draft, store.undone.length],
  (canUndo, canRedo) => {
    $("#undo").disabled = !canUndo;
    $("#redo").disabled = !canRedo;
  },
);

// Without the server nothing could be saved, so the GUI takes no marks.
watch(
  () => [store.offline, unsavedText()],
  (offline, unsaved) => {
    const verb = unsaved.startsWith("1 ") ? "was" : "were";
    $("#unsaved").textContent = unsaved ? `${unsaved} ${verb} not saved. This tab goes on trying while it is open.` : "All your changes are saved.";
    if (!offline) $("#offline").close();
    else if (!$("#offline").open) $("#offline").showModal();
  },
);
$("#offline").onclose = () => store.offline && $("#offline").showModal();
$("#open-help").onclick = () => $("#help").showModal();
$("#dismiss").onclick = () => update({ message: null });
