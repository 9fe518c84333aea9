
// The results view: filters, the causes that they leave, and the tests.

const PAGE_SIZE = 50;
const MOST_CONFIGS = 1000;
const WORST_FIRST = ["fail", "not-run", "inconclusive", "pass", "unsupported", "skip"];
const filters = byId("filters");
let waiting = [];

function prepareFilters() {
  const fields = filters.elements;
  addOptions(fields.triton, distinct(index.cells.map((cell) => cell.row)));
  addOptions(fields.gpu, index.gpus);
  addOptions(fields.evidence, distinct(index.cells.map((cell) => cell.about.evidence)));
  addOptions(fields.status, ["unexpected", ...WORST_FIRST]);
  const causes = all("[data-cause]").map((card) => card.dataset.cause);
  addOptions(fields.cause, causes, (id) => `${id} ${index.causes[id].slice(0, 70)}`);
  for (const cell of index.cells) cell.unexpected = new Set(cell.unexpected);

  filters.addEventListener("submit", (event) => event.preventDefault());
  filters.addEventListener("input", ({ target }) => {
    const next = addressWith({ [target.name]: target.value, test: "" });
    // Typing should not leave a step in the history for each letter.
    if (target.name === "search") location.replace(next);
    else location.hash = next;
  });
  for (const card of all("[data-cause]")) {
    card.querySelector("p a").addEventListener("click", () => filters.scrollIntoView({ block: "nearest" }));
  }
  byId("more").addEventListener("click", showMore);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    fields.search.focus();
  });
}

function showResults(state) {
  const wanted = Object.fromEntries([...filters.elements].map(({ name }) => [name, state.get(name) ?? ""]));
  for (const field of filters.elements) {
    if (field !== document.activeElement || field.name !== "search") field.value = wanted[field.name];
  }
  for (const entry of all(".entry")) {
    markCurrent(entry, entry.dataset.triton === wanted.triton && entry.dataset.gpu === wanted.gpu);
  }
  const allows = (name, value) => !wanted[name] || wanted[name] === value;
  const cells = index.cells.filter(
    ({ row, about }) => allows("triton", row) && allows("gpu", about.gpu) && allows("evidence", about.evidence),
  );
  byId("about").replaceChildren(...(wanted.triton && wanted.gpu ? cells.map(describeCell) : []));

  const rows = matching(cells, wanted, state.get("test"));
  const causes = new Set(rows.flatMap((row) => row.causes).filter((id) => allows("cause", id)));
  for (const card of all("[data-cause]")) card.hidden = !causes.has(card.dataset.cause);
  byId("cause-count").textContent = counted(causes.size, "cause");
  byId("test-count").textContent = counted(rows.length, "result");
  byId("tests").replaceChildren();
  waiting = rows;
  showMore();
  if (byId("tests").children.length === 1) byId("tests").firstChild.open = true;
}

function matching(cells, wanted, onlyTest) {
  const search = wanted.search.toLowerCase();
  const found = (text) => text.toLowerCase().includes(search);
  const testsFound = index.tests.map(found);
  const causesFound = new Set(Object.keys(index.causes).filter((id) => found(`${id} ${index.causes[id]}`)));
  const byStatus = Object.fromEntries(WORST_FIRST.map((status) => [status, []]));
  const none = [];
  for (const cell of cells) {
    cell.tests.forEach((test, at) => {
      const status = index.statuses[cell.statuses[at]];
      const causes = cell.causes[test] ?? none;
      const unexpected = cell.unexpected.has(test);
      const hasStatus = wanted.status === "unexpected" ? unexpected : wanted.status === status;
      if (wanted.status && !hasStatus) return;
      if (wanted.cause && !causes.includes(wanted.cause)) return;
      if (onlyTest && index.tests[test] !== onlyTest) return;
      if (!testsFound[test] && !causes.some((id) => causesFound.has(id))) return;
      byStatus[status].push({ cell, at, test: index.tests[test], status, causes, unexpected });
    });
  }
  return [].concat(...Object.values(byStatus));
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

function showMore() {
  byId("tests").append(...waiting.splice(0, PAGE_SIZE).map(testRow));
  byId("more").hidden = !waiting.length;
}

function statusLabel({ status, unexpected }) {
  if (status === "fail" && !unexpected) return "known failure";
  if (status === "pass" && unexpected) return "unexpected pass";
  return status;
}

function testRow(row) {
  const { cell } = row;
  const label = statusLabel(row);
  const summary = element(
    "summary",
    {},
    element("span", { class: `badge ${label.replace(" ", "-")}` }, label),
    element("code", {}, row.test),
    element("span", { class: "quiet" }, `${cell.row} ${cell.about.gpu} ${cell.about.evidence}`),
  );
  const node = element("details", {}, summary);
  node.addEventListener("toggle", async () => node.append(testBody(row, await detailsOf(cell))), { once: true });
  return node;
}

function testBody({ cell, at, test, status }, { results, runs }) {
  const link = new URLSearchParams({ triton: cell.row, gpu: cell.about.gpu, evidence: cell.about.evidence, test });
  const remark = status === "pass" && !results.launches[at] ? ", so it does not count" : "";
  const facts = [`launches: ${results.launches[at]}${remark}`, `${results.seconds[at].toFixed(2)} s`];
  if (results.flaky[at]) facts.push("flaky");
  if (results.location[at]) facts.push(results.location[at]);
  const log = results.log[at].replace(/\x1b\[[0-9;]*m/g, "");

  const body = element("div", { class: "body" });
  if (results.message[at]) body.append(element("p", {}, element("code", {}, results.message[at])));
  body.append(element("p", { class: "quiet" }, `${facts.join("; ")}. `, element("a", { href: `#${link}` }, "Link")));
  body.append(...kernelSections(results.kernels[at], runs[results.run[at]]));
  if (log) body.append(element("pre", { tabindex: 0, "aria-label": "Log" }, log));
  return body;
}

// A section for each kernel that a test launched, the broken ones first.
function kernelSections(ids, kernels) {
  const wanted = new Set(ids);
  const rank = (at) => ({ ok: 2, dropped: 1 })[kernels.outcome[at]] ?? 0;
  const found = [...kernels.id.keys()].filter((at) => wanted.has(kernels.id[at])).sort((a, b) => rank(a) - rank(b));
  const groups = Map.groupBy(found, (at) => `${kernels.file[at]}:${kernels.line[at]} ${kernels.name[at]}`);
  return [...groups.values()].map((rows, number) => {
    const broken = rows.filter((at) => !rank(at)).length;
    const share = broken ? element("span", { class: "red" }, `${broken} of ${rows.length} fail`) : counted(rows.length, "config");
    const summary = element("summary", {}, element("code", {}, kernels.name[rows[0]]), " ", share);
    const node = element("details", number ? {} : { open: "" }, summary);
    node.addEventListener("toggle", () => node.append(...configTable(rows, kernels, rank)), { once: true });
    return node;
  });
}

// What all the configs share is said once, above the table.
function configTable(rows, kernels, rank) {
  const settings = rows.map((at) => kernels.config[at].split(", "));
  const shared = settings[0].filter((setting) => settings.every((config) => config.includes(setting)));
  const lines = rows.slice(0, MOST_CONFIGS).map((at, number) => [
    element("span", { class: rank(at) ? "" : "red", title: kernels.message[at] }, kernels.outcome[at]),
    element("span", { title: kernels.signature[at] }, settings[number].filter((setting) => !shared.includes(setting)).join(", ")),
    kernels.shared_bytes[at]?.toLocaleString("en"),
    kernels.registers[at],
    kernels.spills[at],
    kernels.seconds[at]?.toFixed(2),
  ]);
  return [
    element("small", {}, `${kernels.file[rows[0]]}:${kernels.line[rows[0]]}`),
    element("small", {}, shared.join(", ")),
    table(["Outcome", "Config", "Shared", "Registers", "Spills", "Seconds"], lines),
    rows.length > lines.length ? element("small", {}, `These are the first ${lines.length}.`) : "",
  ];
}
