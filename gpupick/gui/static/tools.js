// The tools: choosing one, using it at a point, and adding one for each species.

import { $, OF_FILAMENTS, fromTemplate } from "./dom.js";
import { deleteFilament, endDraft, extendDraft } from "./filaments.js";
import { act, actHere } from "./history.js";
import { brushes, toggleMark } from "./marking.js";
import { marks, marksOf } from "./micrograph.js";
import { store, update, watch } from "./store.js";
import { lookOfSpecies } from "./symbols.js";

/** Handle a click that marks a point as `kind`. */
export function markAt(kind, point) {
  if (!store.saved) return;
  if (!OF_FILAMENTS) return toggleMark(kind, point);
  if (kind === "particles") return extendDraft(point);
  return store.draft ? endDraft() : deleteFilament(point);
}

export function chooseTool(tool) {
  endDraft();
  update({ tool, stroke: null });
}

export const toolNames = () => [...$("#tools").querySelectorAll("input")].map(({ value }) => value);

function forSpecies(template, name, i) {
  const element = fromTemplate(template);
  const { tint, outline } = lookOfSpecies(i);
  $("svg", element).style.color = tint;
  $("path", element).setAttribute("d", outline);
  $("span", element).textContent = name;
  element.dataset.kind = `species/${name}`;
  return element;
}

watch(
  () => [JSON.stringify(store.state?.species ?? [])],
  (names) => {
    for (const old of document.querySelectorAll("[data-kind]")) old.remove();
    JSON.parse(names).forEach((name, i) => {
      const tool = forSpecies("species-tool", name, i);
      $("input", tool).value = tool.dataset.kind;
      $("#tools").append(tool);
      $("kbd", tool).textContent = toolNames().length;
      $("#species-counts").append(forSpecies("species-count", name, i));
    });
    if (!toolNames().includes(store.tool)) chooseTool("particles");
  },
);

watch(
  () => [store.tool, store.state?.species.length],
  (tool) => {
    const input = $("#tools").querySelectorAll("input")[toolNames().indexOf(tool)];
    input.checked = true;
    $("#hint").textContent = $("#hint").title = input.dataset.hint;
    $("#brush-size").hidden = !brushes();
    $("#clear-all").hidden = tool !== "clear";
    $("#open-species").hidden = OF_FILAMENTS || brushes();
  },
);

watch(
  () => [marks(), store.state?.species.length],
  () => {
    for (const row of $("#species-counts").children) $("output", row).value = marksOf(row.dataset.kind).length;
  },
);

$("#tools").onchange = ({ target }) => chooseTool(target.value);
$("#clear-all").onclick = () => store.header && actHere({ type: "clear" });
$("#open-species").onclick = () => $("#species").showModal();
$("#new-species").onsubmit = async () => {
  const name = $("#species-name").value;
  $("#species-name").value = "";
  if (await act({ type: "species", name })) chooseTool(`species/${name}`);
};
