// The dialog in which whole classes of picks are kept or rejected.

import { $, counted, fromTemplate, showTask } from "./dom.js";
import { command, getIfOnline } from "./server.js";
import { store, watch } from "./store.js";

const KINDS = ["particles", "mistakes"];
const dialog = $("#classes");
const cards = $("#class-cards");
let shownId = null;

const chosen = (kind) =>
  [...cards.children].flatMap((card, i) => ($(`button.${kind}`, card).ariaPressed === "true" ? [i + 1] : []));

function choose(card, choice) {
  for (const kind of KINDS) $(`button.${kind}`, card).ariaPressed = String(kind === choice);
  showChoice();
}

function showChoice() {
  const [kept, rejected] = KINDS.map((kind) => chosen(kind).length);
  $("#learn-classes").disabled = !kept && !rejected;
  $("#learn-classes").textContent = kept || rejected ? `Learn from ${kept} kept and ${rejected} rejected` : "Learn from these";
  $("#reject-rest").disabled = !kept;
}

function card({ picture, count, share, trust }, i) {
  const element = fromTemplate("class");
  Object.assign($("img", element), { src: picture, alt: `The average of class ${i + 1}` });
  $(".score", element).textContent = i + 1;
  Object.assign($(".share", element), { textContent: `${Math.round(100 * share)}% of picks`, title: counted(count, "pick") });
  $("meter", element).value = trust;
  for (const kind of KINDS) {
    const button = $(`button.${kind}`, element);
    button.onclick = () => choose(element, button.ariaPressed === "true" ? null : kind);
  }
  $("img", element).onclick = () => $("button.particles", element).click();
  return element;
}

watch(
  () => [store.state?.classes.id, store.offline],
  async (id, isOffline) => {
    if (isOffline || (id && id === shownId)) return;
    shownId = null;
    cards.replaceChildren();
    showChoice();
    const answer = id && (await getIfOnline("classes"));
    if (!answer || answer.id !== store.state.classes.id) return;
    shownId = answer.id;
    cards.replaceChildren(...answer.classes.map(card));
    dialog.classList.toggle("unjudged", !answer.classes.some(({ trust }) => trust));
  },
);

watch(
  () => [store.state],
  (state) => state && showTask(dialog, state.classes, ""),
);

$("#open-classes").onclick = () => {
  const { busy, isCurrent } = store.state?.classes ?? {};
  if (!busy && !isCurrent) command("classes");
  dialog.showModal();
};
$("#reject-rest").onclick = () => {
  const kept = chosen("particles");
  [...cards.children].forEach((element, i) => kept.includes(i + 1) || choose(element, "mistakes"));
};
$("#learn-classes").onclick = () => {
  command("classes/choice", { id: shownId, kept: chosen("particles"), rejected: chosen("mistakes") });
  dialog.close();
};
