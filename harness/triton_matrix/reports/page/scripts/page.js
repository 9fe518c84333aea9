// Draws the view that the address names.

const VIEWS = { results: showResults, audit: showAudit, advice: () => {}, memory: showMemory };

function drawView(state) {
  const view = Object.hasOwn(VIEWS, viewOf(state)) ? viewOf(state) : "results";
  for (const section of all("[data-view]")) section.hidden = section.dataset.view !== view;
  for (const tab of all("[data-tab]")) markCurrent(tab, tab.dataset.tab === view);
  for (const field of all("main [name]")) {
    const value = state.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
  }
  return VIEWS[view](state);
}

addOptions("triton", VERSIONS);
addOptions("gpu", index.gpus);
for (const select of all("main select")) select.addEventListener("change", () => change({ [select.name]: select.value }));
byId("theme").addEventListener("change", ({ target }) => (document.documentElement.dataset.theme = target.value));
prepareGrid();
prepareResults();
prepareNamedTests();
prepareAudit();
prepareMemory();
followAddress(drawView);
