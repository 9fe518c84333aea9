// The table of Triton by GPU is one stop for Tab, and the arrow keys move within it.

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const entries = all(".entry");

function prepareGrid() {
  makeTabStop(entries[0]);
  byId("grid").addEventListener("keydown", moveInGrid);
  byId("grid").addEventListener("focusin", ({ target }) => makeTabStop(target));
}

function makeTabStop(chosen) {
  for (const entry of entries) entry.tabIndex = entry === chosen ? 0 : -1;
}

function markEntry({ triton, gpu }) {
  const chosen = entries.find(({ dataset }) => dataset.triton === triton && dataset.gpu === gpu);
  for (const entry of entries) markCurrent(entry, entry === chosen);
  if (chosen) makeTabStop(chosen);
}

function moveInGrid(event) {
  const step = ARROWS[event.key];
  let place = event.target.closest("td");
  if (!step || !place || event.altKey) return;
  event.preventDefault();
  do place = byId("grid").rows[place.parentElement.rowIndex + step[0]]?.cells[place.cellIndex + step[1]];
  while (place && !place.querySelector("a"));
  place?.querySelector("a").focus();
}
