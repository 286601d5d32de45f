"use strict";
const points = JSON.parse(document.getElementById("points").textContent);
const pointer = document.getElementById("pointer");
const REACH = 12; // pixels

// Points are (x, y, name) triples, in cells of a grid laid over the figure.
function nameNearest(event, triples) {
  const box = event.target.getBoundingClientRect();
  const cell = box.width / points.across;
  let nearest = null;
  for (let at = 0; at < triples.length; at += 3) {
    const x = box.left + (triples[at] + 0.5) * cell;
    const y = box.top + (triples[at + 1] + 0.5) * cell;
    const distance = Math.hypot(x - event.clientX, y - event.clientY);
    if (distance < (nearest ? nearest.distance : REACH)) {
      nearest = { x, y, distance, name: points.names[triples[at + 2]] };
    }
  }
  pointer.hidden = !nearest;
  if (nearest) {
    pointer.firstChild.textContent = nearest.name;
    pointer.style.left = `${nearest.x + scrollX}px`;
    pointer.style.top = `${nearest.y + scrollY}px`;
    pointer.classList.toggle("leftward", nearest.x > innerWidth / 2);
  }
}

for (const image of document.querySelectorAll("img[data-figure]")) {
  const link = image.closest("figure").querySelector("a.save");
  link.href = image.src;
  link.hidden = false;
  const triples = points.figures[image.dataset.figure];
  if (triples) {
    image.addEventListener("pointermove", (event) => nameNearest(event, triples));
    image.addEventListener("pointerleave", () => (pointer.hidden = true));
  }
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
