"use strict";
const pointer = document.getElementById("pointer");

// `find` gives the place on the screen and the name of what lies under a mouse or a finger.
function nameUnderPointer(image, find) {
  const show = (event) => {
    const found = find(event, image.getBoundingClientRect());
    pointer.hidden = !found;
    if (found) {
      pointer.firstChild.textContent = found.name;
      pointer.style.left = `${found.x + scrollX}px`;
      pointer.style.top = `${found.y + scrollY}px`;
      pointer.classList.toggle("leftward", found.x > innerWidth / 2);
    }
  };
  image.addEventListener("pointermove", show);
  image.addEventListener("pointerdown", show);
  image.addEventListener("pointerleave", (event) => (pointer.hidden ||= event.pointerType !== "touch"));
}

// A grid's lengths are shares of the image's width.
for (const image of document.querySelectorAll("img[data-matrices]")) {
  const regions = JSON.parse(image.closest("[data-regions]").dataset.regions);
  nameUnderPointer(image, ({ clientX: x, clientY: y }, box) => {
    for (const [left, top, step, side, columns, rows] of JSON.parse(image.dataset.matrices)) {
      const region = (at, count) => at < count * step && at >= 0 && regions[Math.floor(((at % step) / side) * regions.length)];
      const names = [region((y - box.top) / box.width - top, rows), region((x - box.left) / box.width - left, columns)];
      if (names.every(Boolean)) return { x, y, name: names.join(" – ") };
    }
  });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
