// Keeps a page current by polling it. Only regions marked `data-live` are ever replaced. What a task asks a person to
// decide is in none of them: when the task closes, its buttons are switched off and what was being read stays.
"use strict";

const PAUSE_MS = 1000;
const WARN_MS = 3000;
const GIVE_UP_MS = 20000;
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
    if (!region || served.get(fresh.id) === fresh.innerHTML) continue;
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
  const headers = version ? { "Interlock-Version": version } : {};
  const response = await fetch(document.body.dataset.source ?? location.href, { headers, signal: AbortSignal.timeout(GIVE_UP_MS) });
  if ("reloads" in document.body.dataset) {
    if (response.status !== 503) location.reload();
    return response.status === 503;
  }
  const text = await response.text();
  if (document.querySelector("[aria-busy]")) {
    // A form is on its way. Its own outcome must not move or switch off the button under the person's finger.
    say("");
  } else if (response.redirected) {
    say("You are signed out. Reload to sign in again.");
  } else if (response.status === 204) {
    say("");
  } else if (response.ok) {
    const page = new DOMParser().parseFromString(text, "text/html");
    update(page);
    if ("openTask" in document.body.dataset && !("openTask" in page.body.dataset)) {
      for (const button of document.querySelectorAll("[data-decides] button")) button.disabled = true;
      say("This task is no longer open.");
      return false;
    }
    say("");
  } else {
    throw new Error(response.statusText);
  }
  return true;
}

async function watch() {
  const began = performance.now();
  const warn = () => version && say("Interlock is not answering, so this page may be out of date. Trying again…");
  const warning = setTimeout(warn, WARN_MS);
  const again = document.hidden || (await refresh().catch(() => (warn(), true)));
  clearTimeout(warning);
  // A page that is slow to render is polled less often. A longer wait was an outage, after which it must catch up.
  const took = performance.now() - began;
  if (again) setTimeout(watch, PAUSE_MS + (took < WARN_MS ? 4 * took : 0));
}

if (version || "reloads" in document.body.dataset) setTimeout(watch, PAUSE_MS);
