// Starts the page. Each module binds its own part, and views run in this order.

import "./viewer.js";
import "./overlay.js";
import "./masks.js";
import "./mouse.js";
import "./keys.js";
import "./settings.js";
import "./status.js";
import "./classes.js";
import "./picking.js";

import { show } from "./micrograph.js";
import { followState, getIfOnline } from "./server.js";
import { store, update, watch } from "./store.js";

const numberInAddress = () => (Number.parseInt(location.hash.slice(1)) || 1) - 1;

// Picking the whole set gives the list its counts.
watch(
  () => [Boolean(store.state?.picking.busy), store.offline],
  async (isPicking, isOffline) => {
    if (isOffline || (isPicking && store.number !== null)) return;
    const listing = await getIfOnline("micrographs");
    if (!listing) return;
    update({ listing });
    show(store.number ?? numberInAddress());
  },
);

addEventListener("hashchange", () => show(numberInAddress()));
update({});
followState();
