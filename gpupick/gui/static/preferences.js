// Display preferences. The browser stores them per folder, and they never change a pick.
// A control with a data-preference attribute shows and sets the preference of that name.

import { store, update, watch } from "./store.js";

const KEY = document.title;
const controls = [...document.querySelectorAll("[data-preference]")];

function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (!["range", "number"].includes(control.type)) return control.value;
  return control.value && control.checkValidity() ? control.valueAsNumber : null;
}

export function prefer(changes) {
  update({ preferences: { ...store.preferences, ...changes } });
  localStorage.setItem(KEY, JSON.stringify(store.preferences));
}

const chosen = controls.filter((control) => control.type !== "radio" || control.checked);
const defaults = Object.fromEntries(chosen.map((control) => [control.dataset.preference, valueOf(control)]));
update({ preferences: { ...defaults, sortBy: "name", isDescending: false, ...JSON.parse(localStorage.getItem(KEY)) } });

for (const control of controls) {
  const name = control.dataset.preference;
  control.addEventListener(control.type === "number" ? "change" : "input", () => prefer({ [name]: valueOf(control) }));
  watch(
    () => [store.preferences[name]],
    (value) => {
      if (control.type === "radio") control.checked = control.value === value;
      else control[control.type === "checkbox" ? "checked" : "value"] = value ?? "";
    },
  );
}
