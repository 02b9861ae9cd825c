// Small conveniences for forms. Every page works without them.
"use strict";

const boxesOf = (form) => [...form.querySelectorAll("table input[type=checkbox]")];

function countTicks(form) {
  const boxes = boxesOf(form);
  const ticked = boxes.filter((box) => box.checked).length;
  const button = form.querySelector("[data-counts]");
  button.textContent = `${button.dataset.counts} ${ticked} of ${boxes.length}`;
  button.disabled = ticked === 0;
  form.querySelector("[data-ticks-all] input").checked = ticked === boxes.length;
}

for (const all of document.querySelectorAll("[data-ticks-all]")) {
  const form = all.closest("form");
  all.hidden = false;
  form.addEventListener("change", (event) => {
    if (all.contains(event.target)) for (const box of boxesOf(form)) box.checked = event.target.checked;
    countTicks(form);
  });
  addEventListener("pageshow", () => countTicks(form));
}

// A page that is not served over TLS or from loopback has no clipboard. A click on the text still selects all of it.
if (navigator.clipboard) document.documentElement.classList.add("copies");
addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copies]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

// The buttons stay usable, because a slow link may lose the request, and the console takes a repeat as the first.
// The page is not told if the person stops the request, so the mark lapses when the console would have given up.
const SENDING_MS = 45000;
const settle = () => document.querySelectorAll("[aria-busy]").forEach((each) => each.removeAttribute("aria-busy"));
addEventListener("submit", ({ target, submitter }) => {
  if (target.method !== "post") return;
  submitter?.setAttribute("aria-busy", "true");
  setTimeout(settle, SENDING_MS);
});
addEventListener("pageshow", settle);
