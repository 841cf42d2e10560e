// Talks to the server. Paths are relative, so that each carries the token.
// After a network error, a request is retried until the server answers.

import { afterUpdates, derived, store, update } from "./store.js";

const RETRY_MS = 700;

/** An error response from the server. */
export class Refusal extends Error {}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Return the response with its body, or null if it was aborted. */
async function answerTo(path, options) {
  for (let failures = 0; ; failures++) {
    try {
      const response = await fetch(path, options);
      const body = await response.blob();
      // The token is refused once another server has taken the port.
      if (response.status !== 403) return { response, body };
    } catch {
      if (options?.signal?.aborted) return null;
    }
    if (failures) update({ offline: true });
    await pause(RETRY_MS);
  }
}

export async function request(path, options) {
  const answer = await answerTo(path, options);
  if (!answer) return null;
  update({ offline: false });
  if (!answer.response.ok) throw new Refusal(await answer.body.text());
  return answer;
}

export async function get(path, options) {
  const answer = await request(path, options);
  return answer && JSON.parse(await answer.body.text());
}

export const post = (path, body) =>
  get(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export function complain(error, context = "") {
  if (!(error instanceof Refusal)) throw error;
  update({ message: { text: context + error.message, isFault: true } });
}

/** Run `fetchOnce` whenever the inputs change. Runs never overlap, so requests do not pile up. */
export function keepFetching(inputs, fetchOnce) {
  let isOut = false;
  let isDue = false;
  const checkInputs = derived(inputs, () => (isDue = true));
  afterUpdates(async function fetchIfDue() {
    checkInputs();
    if (isOut || !isDue) return;
    [isOut, isDue] = [true, false];
    try {
      await fetchOnce().catch(complain);
    } finally {
      isOut = false;
      fetchIfDue(); // the inputs may also have changed since the last frame
    }
  });
}

export function takeState(state) {
  if (state && (!store.state || state.revision >= store.state.revision)) update({ state });
}

/** Long-poll the state. A hidden tab pauses, since all tabs share a few connections. */
export async function followState() {
  for (;;) {
    await new Promise(requestAnimationFrame);
    const polling = new AbortController();
    document.onvisibilitychange = () => polling.abort();
    try {
      // Each retry rebuilds the path. When offline, ask for an immediate reply, to see that the server is back.
      const path = { toString: () => `state?after=${store.offline ? -1 : (store.state?.revision ?? -1)}` };
      takeState(await get(path, { signal: polling.signal }));
    } catch (error) {
      complain(error);
      await pause(RETRY_MS);
    }
  }
}
