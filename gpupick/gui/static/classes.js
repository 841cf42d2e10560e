// The dialog for viewing classes of picks, and for keeping or rejecting them.

import { $, counted, fromTemplate, showTask } from "./dom.js";
import { act, send } from "./history.js";
import { open } from "./list.js";
import { get, keepFetching } from "./server.js";
import { store, update, watch } from "./store.js";

const CHOICES = ["kept", "rejected"];
const dialog = $("#classes");
let shown = []; // the classes, each with its card
let changes = {}; // choices that are not applied yet, by class
let inspected = null;
let applied = null; // the last applied choices, which await their pick counts

const savedChoice = (id) => store.state.classes.choices[id] ?? null;
const choiceOf = (id) => (id in changes ? changes[id] : savedChoice(id));
const latest = () => shown.filter(({ isLatest }) => isLatest);
const classesText = (count) => `${count} ${count === 1 ? "class" : "classes"}`;

function choose(id, choice) {
  changes = { ...changes, [id]: choice };
  if (choice === savedChoice(id)) delete changes[id];
  update({});
}

function card(one) {
  const element = fromTemplate("class");
  Object.assign($("img", element), { src: one.picture, alt: `The average of class ${one.number}` });
  $(".score", element).textContent = one.isLatest ? one.number : "earlier";
  Object.assign($(".share", element), { textContent: `${Math.round(100 * one.share)}%`, title: counted(one.count, "pick") });
  $("meter", element).value = one.trust;
  for (const choice of CHOICES) $(`button.${choice}`, element).onclick = () => choose(one.id, choiceOf(one.id) === choice ? null : choice);
  $(".average", element).onclick = () => {
    inspected = one;
    update({});
  };
  return element;
}

function member({ number, point }, i, all, strip) {
  const element = fromTemplate("member");
  const backgroundPositionX = `${(100 * i) / Math.max(all.length - 1, 1)}%`;
  Object.assign(element.style, { backgroundImage: `url(${strip})`, backgroundSize: `${100 * all.length}% 100%`, backgroundPositionX });
  element.onclick = () => {
    dialog.close();
    open(number);
    update({ highlight: point });
  };
  return element;
}

keepFetching(
  () => [String(store.state?.classes.latest), dialog.open],
  async () => {
    if (!dialog.open || !store.state) return;
    const classes = await get("classes");
    const ids = (each) => String(each.map(({ id }) => id));
    if (ids(classes) === ids(shown)) return; // replacing a card during a click would lose the click
    shown = classes.map((one) => ({ ...one, card: card(one) }));
    $("#class-cards").replaceChildren(...shown.map((one) => one.card));
    dialog.classList.toggle("unjudged", shown.length > 0 && !shown.some(({ trust }) => trust));
    changes = Object.fromEntries(Object.entries(changes).filter(([id]) => shown.some((one) => one.id === id)));
    inspected = shown.find(({ id }) => id === inspected?.id) ?? shown[0];
    update({});
  },
);

keepFetching(
  () => [inspected?.id],
  async () => {
    $("#members").replaceChildren();
    if (!inspected) return;
    const { id, number, count } = inspected;
    $("#members-title").textContent = `Members of class ${number}`;
    const { members, strip } = await get(`classes/${id}`);
    if (id !== inspected?.id) return;
    $("#members-title").textContent = `${members.length} of the ${counted(count, "member")} of class ${number}`;
    $("#members").replaceChildren(...members.map((...each) => member(...each, strip)));
  },
);

watch(
  () => [store.state, shown, changes, inspected],
  (state) => {
    if (!state) return;
    for (const one of shown) {
      one.card.ariaCurrent = String(one.id === inspected?.id);
      for (const choice of CHOICES) $(`button.${choice}`, one.card).ariaPressed = String(choiceOf(one.id) === choice);
    }
    const rejectsAll = latest().length > 0 && latest().every(({ id }) => choiceOf(id) === "rejected");
    showTask(dialog, state.classes, rejectsAll ? "With every class rejected, nothing is left to learn from. Keep one." : "");
    const nChanges = Object.keys(changes).length;
    $("#apply-classes").disabled = !nChanges || rejectsAll;
    $("#apply-classes").textContent = nChanges ? `Apply ${counted(nChanges, "choice")}` : "Apply";
    $("#keep-rest").disabled = $("#reject-rest").disabled = latest().every(({ id }) => choiceOf(id));
    $("#classify").disabled = state.classes.busy;
  },
);

watch(
  () => [store.state?.comparing.result?.act, applied],
  (counts) => {
    if (!applied || counts !== applied.id) return;
    const { before, after, micrographs } = store.state.comparing.result;
    const [from, to] = [before, after].map((count) => count.toLocaleString("en"));
    const change = before === after ? `stay at ${to}` : `went from ${from} to ${to}`;
    update({ message: { text: `${applied.text} The picks on the ${counted(micrographs, "classified micrograph")} ${change}.` } });
  },
);

$("#open-classes").onclick = () => {
  if (store.state && !store.state.classes.latest.length) send("classes");
  dialog.showModal();
  update({});
};
dialog.addEventListener("close", () => update({}));
$("#classify").onclick = () => send("classes");
for (const [button, choice] of [["#keep-rest", "kept"], ["#reject-rest", "rejected"]]) {
  $(button).onclick = () => latest().forEach(({ id }) => choiceOf(id) || choose(id, choice));
}
$("#apply-classes").onclick = async () => {
  const choices = changes;
  const verbs = { kept: "Kept", rejected: "Rejected", null: "Took back the choice of" };
  const counts = Object.entries(verbs).map(([choice, verb]) => [verb, Object.values(choices).filter((one) => String(one) === choice).length]);
  const text = counts.flatMap(([verb, count]) => (count ? `${verb} ${classesText(count)}.` : [])).join(" ");
  dialog.close();
  applied = { id: await act({ type: "classes", choices }), text };
  if (changes === choices) changes = {};
  update({});
};
