// The dialog that picks the whole set.

import { $, OF_FILAMENTS, counted, showTask } from "./dom.js";
import { send } from "./history.js";
import { store, watch } from "./store.js";

const NAMED = 5;
const dialog = $("#picking");

/** Describe the coordinate files. This comes from the folder, so it includes other programs' output. */
function outcome({ plan, survey, picking: { result, wasStopped } }) {
  if (survey.plan !== plan) return "Checking the files.";
  const { current, edited } = survey.files;
  const lines = [];
  if (survey.areFilesCurrent) {
    const total = edited ? "" : `: ${counted(survey.picks, OF_FILAMENTS ? "segment" : "pick")} in ${counted(survey.kept, "micrograph")}`;
    lines.push(`Done${total}. The folder's autopick.star lists the files, and gpupick report shows how they look.`);
  } else {
    const share = `${current.toLocaleString("en")} of ${counted(survey.usable, "file")} hold the picks that you see.`;
    lines.push(wasStopped ? `Stopped. ${share} Starting again goes on from there.` : share);
  }
  if (edited) {
    const names = store.rows.filter(({ file }) => file === "edited").slice(0, NAMED).map(({ name }) => name);
    const left = edited === 1 ? "1 coordinate file was edited, and is left as it is" : `${edited} coordinate files were edited, and are left as they are`;
    lines.push(`${left}: ${names.join(", ")}${edited > NAMED ? ", and more" : ""}.`);
  }
  if (survey.usable > survey.kept) lines.push(`The lists leave out ${counted(survey.usable - survey.kept, "dropped micrograph")}.`);
  if (survey.failed) lines.push(`${counted(survey.failed, "micrograph")} cannot be picked; the list shows why, under Bad.`);
  if (result && !survey.areFilesCurrent) lines.push(...result.failures);
  return lines.join("\n");
}

watch(
  () => [store.state, store.rows],
  (state) => {
    if (!state) return;
    const { busy, shareDone } = state.picking;
    showTask(dialog, state.picking, outcome(state));
    $("#start-picking").hidden = busy;
    $("#stop-picking").hidden = !busy;
    $("#open-picking span").textContent = busy ? `Picking: ${Math.floor(100 * shareDone)}%` : "Pick all";
    $("#for-species").hidden = !state.speciesCommand;
    for (const [id, text] of Object.entries({ command: state.command, "species-command": state.speciesCommand })) {
      if ($(`#${id}`).textContent !== text) $(`#${id}`).textContent = text;
    }
  },
);

const copiers = dialog.querySelectorAll(".command button");
$("#open-picking").onclick = () => {
  for (const button of copiers) button.textContent = "Copy";
  dialog.showModal();
};
$("#start-picking").onclick = () => send("picking");
$("#stop-picking").onclick = () => send("picking/stop");
for (const button of copiers) {
  const tell = (text) => () => (button.textContent = text);
  button.onclick = () => navigator.clipboard.writeText(button.previousElementSibling.textContent).then(tell("Copied"), tell("Not allowed"));
}
