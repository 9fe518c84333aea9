"use strict";
// The address holds the whole state of the page, so any view can be linked to. Data reaches the page only as text nodes.

const index = JSON.parse(document.getElementById("index").textContent);
const all = (selector) => [...document.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const address = () => new URLSearchParams(location.hash.slice(1));
const distinct = (values) => [...new Set(values)];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== ""));
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

function table(titles, rows) {
  const head = element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
  const body = element("tbody");
  for (const row of rows) body.append(element("tr", {}, ...row.map((value) => element("td", {}, value ?? ""))));
  return element("div", { class: "scroll", tabindex: 0 }, element("table", {}, element("thead", {}, head), body));
}

function addOptions(select, values, label = (value) => value) {
  for (const value of values) select.append(element("option", { value }, label(value)));
}

function markCurrent(node, current) {
  if (current) node.setAttribute("aria-current", "true");
  else node.removeAttribute("aria-current");
}

function addressWith(changes) {
  const state = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) state.set(name, value);
    else state.delete(name);
  }
  return `#${state}`;
}

// A cell's results and kernels by column, as data.py packed them.
const packed = all("script.details");
const unpacked = new Map();
function detailsOf(cell) {
  const expand = (columns) => {
    for (const [name, column] of Object.entries(columns)) {
      if (column.distinct) columns[name] = column.rows.map((row) => column.distinct[row]);
    }
  };
  const unpack = async () => {
    const text = atob(packed[index.cells.indexOf(cell)].textContent);
    const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
    const details = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
    [details.results, ...details.runs].forEach(expand);
    return details;
  };
  if (!unpacked.has(cell)) unpacked.set(cell, unpack());
  return unpacked.get(cell);
}

function showAudit(state) {
  const audits = all("[data-upgrade]");
  const chosen = audits.find((audit) => audit.dataset.upgrade === state.get("upgrade")) ?? audits.at(-1);
  for (const audit of audits) audit.hidden = audit !== chosen;
  byId("upgrade").value = chosen?.dataset.upgrade;
  byId("upgrade").parentElement.hidden = audits.length < 2;
}

function show() {
  const views = { results: showResults, audit: showAudit, advice: () => {}, memory: showCharts };
  const state = address();
  const view = Object.hasOwn(views, state.get("view")) ? state.get("view") : "results";
  for (const section of all("[data-view]")) section.hidden = section.dataset.view !== view;
  for (const tab of all("[data-tab]")) markCurrent(tab, tab.dataset.tab === view);
  views[view](state);
}

function moveInGrid(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  let place = event.target.closest("td");
  if (!step || !place || event.altKey) return;
  event.preventDefault();
  do place = byId("grid").rows[place.parentElement.rowIndex + step[0]]?.cells[place.cellIndex + step[1]];
  while (place && !place.querySelector("a"));
  place?.querySelector("a").focus();
}

addEventListener("DOMContentLoaded", () => {
  addOptions(byId("upgrade"), all("[data-upgrade]").map((audit) => audit.dataset.upgrade));
  for (const name of ["upgrade", "kernel"]) {
    byId(name).addEventListener("change", (event) => (location.hash = addressWith({ [name]: event.target.value })));
  }
  byId("theme").addEventListener("change", (event) => (document.documentElement.dataset.theme = event.target.value));
  byId("grid").addEventListener("keydown", moveInGrid);
  prepareFilters();
  addEventListener("hashchange", show);
  show();
});
