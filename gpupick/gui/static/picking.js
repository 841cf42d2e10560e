// The dialog that picks the whole set.

import { $, OF_FILAMENTS, counted, showTask } from "./dom.js";
import { command } from "./server.js";
import { store, watch } from "./store.js";

const dialog = $("#picking");
let hasStopped = false;

function outcome({ picking: { result }, generation, threshold }) {
  if (!result) return hasStopped ? "Stopped. Starting again goes on from there." : "";
  const failed = result.failed ? ` ${result.failed} could not be picked; the list shows them as bad.` : "";
  const isOutdated = result.generation !== generation || result.threshold !== threshold;
  const advice = isOutdated ? " You have made changes since, so start again to apply them." : "";
  return `Done: ${counted(result.picks, OF_FILAMENTS ? "segment" : "pick")} in ${counted(result.micrographs, "micrograph")}.${failed}${advice}`;
}

watch(
  () => [store.state],
  (state) => {
    if (!state) return;
    const { busy, shareDone } = state.picking;
    showTask(dialog, state.picking, outcome(state));
    $("#start-picking").hidden = busy;
    $("#stop-picking").hidden = !busy;
    $("#open-picking span").textContent = busy ? `Picking: ${Math.floor(100 * shareDone)}%` : "Pick all";
    if ($("#command").textContent !== state.command) $("#command").textContent = state.command;
  },
);

$("#open-picking").onclick = () => {
  $("#copy").textContent = "Copy";
  dialog.showModal();
};
$("#start-picking").onclick = () => command("picking");
$("#stop-picking").onclick = () => {
  hasStopped = true;
  command("picking/stop");
};
$("#copy").onclick = async () => {
  await navigator.clipboard.writeText(store.state.command);
  $("#copy").textContent = "Copied";
};
