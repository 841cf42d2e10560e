// The dialog that picks the whole set.

import { $, OF_FILAMENTS, counted, showTask } from "./dom.js";
import { command } from "./server.js";
import { store, watch } from "./store.js";

const dialog = $("#picking");
let hasStopped = false;

function outcome({ picking: { result }, areFilesCurrent }) {
  if (!result) return hasStopped ? "Stopped. Starting again goes on from there." : "";
  const failed = result.failed ? ` The list shows ${counted(result.failed, "bad micrograph")} that could not be picked.` : "";
  const advice = areFilesCurrent
    ? " The folder's autopick.star lists the files, and gpupick report shows how they look."
    : " You have made changes since, so start again to apply them.";
  return `Done: ${counted(result.picks, OF_FILAMENTS ? "segment" : "pick")} in ${counted(result.micrographs, "micrograph")}.${failed}${advice}`;
}

watch(
  () => [store.state],
  (state) => {
    if (!state) return;
    const { busy, shareDone } = state.picking;
    showTask(dialog, state.picking, outcome(state));
    $("#start-picking").hidden = busy;
    $("#rows").classList.toggle("outdated", !state.areFilesCurrent);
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
