// Keeps a page current by polling it. Only regions marked `data-live` are ever replaced, and a task's page
// has none: when its task closes, its buttons are switched off and what was being read stays where it is.
"use strict";

const PAUSE_MS = 1000;
const toast = document.getElementById("toast");
const regions = (page) => [...page.querySelectorAll("[data-live]")];
const served = new Map(regions(document).map((region) => [region.id, region.innerHTML]));
let version = document.body.dataset.version;
let pressed = false;

addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressed = false));

function say(text) {
  toast.textContent = text;
  toast.hidden = !text;
}

function inUse(region) {
  const selection = getSelection();
  return pressed || region.querySelector("details[open]") || (!selection.isCollapsed && selection.containsNode(region, true));
}

function update(page) {
  let whole = true;
  for (const fresh of regions(page)) {
    const region = document.getElementById(fresh.id);
    if (served.get(fresh.id) === fresh.innerHTML) continue;
    if (inUse(region)) {
      whole = false;
      continue;
    }
    const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
    served.set(fresh.id, fresh.innerHTML);
    region.replaceChildren(...fresh.childNodes);
    if (focused) region.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
  if (whole) version = page.body.dataset.version;
}

// Returns whether to keep polling.
async function refresh() {
  const response = await fetch(location.href, { headers: { "Interlock-Version": version } });
  if (response.redirected) {
    say("You are signed out. Reload to sign in again.");
  } else if (response.status === 204) {
    say("");
  } else if (served.size === 0 && (response.ok || response.status === 404)) {
    for (const button of document.querySelectorAll("[data-decides] button")) button.disabled = true;
    say("This task is no longer open. Its run shows what happened.");
    return false;
  } else if (response.ok) {
    update(new DOMParser().parseFromString(await response.text(), "text/html"));
    say("");
  } else {
    throw new Error(response.statusText);
  }
  return true;
}

async function watch() {
  const began = performance.now();
  const again = document.hidden || (await refresh().catch(() => (say("This page may be out of date. Trying again…"), true)));
  // A page that is slow to render is polled less often.
  if (again) setTimeout(watch, Math.min(30000, PAUSE_MS + 4 * (performance.now() - began)));
}

if (version) setTimeout(watch, PAUSE_MS);
