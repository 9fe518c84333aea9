// The results view: the filters, and the causes and tests that they leave.

const filters = byId("filters");
const statusTitle = (status) => index.marks[status] ?? status;

function prepareResults() {
  addOptions("evidence", distinct(index.cells.map((cell) => cell.about.evidence)));
  addOptions("status", [...WORST_FIRST, ...Object.keys(index.marks)], statusTitle);
  const headlines = new Map(cards.map(({ id, kind, headline }) => [id, `${id} ${kind}: ${headline.slice(0, 60)}`]));
  addOptions("cause", [...headlines.keys()], (id) => headlines.get(id));
  byId("shortcuts").append(...shortcuts());
  filters.tabIndex = -1;
  filters.addEventListener("submit", (event) => event.preventDefault());
  prepareSearch(filters.elements.search);
  byId("clear").addEventListener("click", () => change(Object.fromEntries(FILTERS.map((name) => [name, ""]))));
  byId("one-test").querySelector("button").addEventListener("click", () => change({ test: "" }));
  byId("more").addEventListener("click", () => change({ rows: listedIn(address()) + PAGE_SIZE }, { replace: true }));
}

// One phrase is one step in the history, however many letters it has.
function prepareSearch(box) {
  let typedInto = null;
  box.addEventListener("input", () => {
    change({ search: box.value, test: "" }, { replace: typedInto === location.hash });
    typedInto = box.value ? location.hash : null;
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input") || !box.checkVisibility()) return;
    event.preventDefault();
    box.focus();
  });
}

// Links to the results that a long list of passes would hide.
function shortcuts() {
  const sum = (count) => index.cells.reduce((total, cell) => total + count(cell), 0);
  const withStatus = (status) => sum((cell) => cell.statuses.split(index.statuses.indexOf(status)).length - 1);
  const marks = Object.keys(index.marks).filter((mark) => mark !== "unexpected");
  const counts = [
    ...["not-run", "inconclusive"].map((status) => [status, withStatus(status)]),
    ...marks.map((mark) => [mark, sum((cell) => cell.marks[mark].size)]),
  ];
  const link = ([status, count]) => element("a", { href: addressOf({ status }) }, `${statusTitle(status)}: ${inFull(count)}`);
  return counts.filter(([, count]) => count).map(link);
}

async function showResults(state) {
  const wanted = filtersIn(state);
  markEntry(wanted);
  byId("one-test").hidden = !wanted.test;
  byId("one-test").querySelector("code").textContent = wanted.test;
  byId("about").replaceChildren(...(wanted.triton && wanted.gpu ? matchingCells(wanted).map(describeCell) : []));
  const rows = await matchingRows(wanted);
  showCauses(rows, wanted);
  const openRow = await showTests(rows, state);
  return openRow ?? (Object.values(wanted).some(Boolean) ? filters : null);
}

function describeCell({ about, speaks_for_gpu }) {
  const build = about.triton_build ? ` (build ${about.triton_build.slice(0, 8)})` : "";
  const standingIn = about.torch_stand_in ? " standing in" : "";
  const facts = [`${about.triton_distribution} ${about.triton}${build}`, `torch ${about.torch}${standingIn}`];
  if (about.python) facts.push(`Python ${about.python}`);
  if (about.device_name) facts.push(about.device_name);
  else if (speaks_for_gpu && about.arch) facts.push(about.arch);
  if (about.driver) facts.push(`driver ${about.driver}`);
  if (about.lock) facts.push(`lock ${about.lock.slice(0, 8)}`);
  if (about.started) facts.push(about.started);
  return element("p", { class: "quiet" }, element("b", {}, `${about.evidence}: `), facts.join(", "));
}
