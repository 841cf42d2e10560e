// DOM helpers. Text is only inserted as textContent, so a name is never parsed as HTML.

export const $ = (selector, parent = document) => parent.querySelector(selector);

export const OF_FILAMENTS = document.body.classList.contains("filaments");

export const fromTemplate = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);

const style = getComputedStyle(document.documentElement);
export const colour = (name) => style.getPropertyValue(`--${name}`);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** Set a control's value, and fire the events that user input would. */
export function move(input, value) {
  input.value = value;
  for (const type of ["input", "change"]) input.dispatchEvent(new Event(type));
}

let typedInto = null;
addEventListener("input", ({ target }) => (typedInto = target), true);
for (const type of ["change", "focusout"]) addEventListener(type, () => (typedInto = null), true);

/** Put a value in a box, unless that would overwrite text that has not been entered yet. */
export function showValue(input, value) {
  if (input !== typedInto) input.value = value;
}

/** Show a server task in a dialog's progress bar and status line. */
export function showTask(dialog, task, outcome) {
  const bar = $("progress", dialog);
  bar.hidden = !task.busy;
  bar.value = task.shareDone;
  const step = `${task.step || "Starting"}: ${Math.floor(100 * task.shareDone)}%`;
  $(".outcome", dialog).textContent = task.busy ? step : sentence(task.error) || outcome;
}
