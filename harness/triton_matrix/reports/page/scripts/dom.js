"use strict";
// Builds the page's nodes. Data reaches the page only as text nodes and attribute values.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const inFull = (number) => number?.toLocaleString("en");
const counted = (number, noun) => `${inFull(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== ""));
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const code = (text) => element("code", {}, text);
const badge = (text) => element("span", { class: `badge ${text.replaceAll(" ", "-")}` }, text);

function table(titles, rows) {
  const head = element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
  const body = element("tbody");
  for (const row of rows) {
    body.append(element("tr", {}, ...row.map((value, column) => element("td", { "data-title": titles[column] }, value ?? ""))));
  }
  return element("div", { class: "scroll", tabindex: 0 }, element("table", {}, element("thead", {}, head), body));
}

function addOptions(name, values, label = (value) => value) {
  for (const select of all(`select[name=${name}]`)) {
    for (const value of values) select.append(element("option", { value }, label(value)));
  }
}

function markCurrent(node, current) {
  if (current) node.setAttribute("aria-current", "true");
  else node.removeAttribute("aria-current");
}
