const points = JSON.parse(document.getElementById("points").textContent);
const REACH = 12; // pixels

// Points lie in the cells of a grid over the figure. Each is a step from the last, and a name.
function nearest(pairs, event, box) {
  const cell = box.width / points.across;
  let found = null;
  for (let at = 0, place = 0; at < pairs.length; at += 2) {
    place += pairs[at];
    const x = box.left + ((place % points.across) + 0.5) * cell;
    const y = box.top + (Math.floor(place / points.across) + 0.5) * cell;
    const distance = Math.hypot(x - event.clientX, y - event.clientY);
    if (distance < (found ? found.distance : REACH)) {
      found = { x, y, distance, name: points.names[pairs[at + 1]] };
    }
  }
  return found;
}

for (const image of document.querySelectorAll("img[data-figure]")) {
  const link = image.closest("figure").querySelector("a.save");
  link.href = image.src;
  link.hidden = false;
  const pairs = points.figures[image.dataset.figure];
  if (pairs) nameUnderPointer(image, (event, box) => nearest(pairs, event, box));
}
