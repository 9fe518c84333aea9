// The list of matching results. The address says how many are listed, and which are open.

const PAGE_SIZE = 50;
const keyOf = (row) => rowKey(row.cell.name, row.test);
const listedIn = (state) => Number(state.get("rows")) || PAGE_SIZE;
const items = new Map(); // kept once made, so that a row comes back as it was left
let opened = new Set();

// Gives the heading of the row that was opened last, if it is listed.
async function showTests(rows, state) {
  const named = state.getAll("open");
  opened = new Set(rows.length === 1 ? [keyOf(rows[0])] : named);
  const most = listedIn(state);
  const listed = rows.filter((row, number) => number < most || (opened.size && opened.has(keyOf(row)))).map(itemOf);
  await Promise.all(listed.filter(({ key }) => opened.has(key)).map((item) => item.load()));
  for (const { key, node } of listed) node.open = opened.has(key);
  byId("tests").replaceChildren(...listed.map(({ node }) => node));
  byId("test-count").textContent = counted(rows.length, "result");
  byId("no-test").hidden = rows.length > 0;
  byId("more").hidden = listed.length === rows.length;
  const last = named.findLast((key) => items.get(key)?.node.isConnected);
  return items.get(last)?.node.firstChild;
}

function itemOf(row) {
  const key = keyOf(row);
  if (items.has(key)) return items.get(key);
  const node = element("details", {}, testSummary(row));
  let loading;
  const load = () => (loading ??= detailsOf(row.cell).then((details) => node.append(testBody(row, details))));
  node.addEventListener("toggle", () => {
    if (node.open === opened.has(key)) return; // the address did this, and not the reader
    if (node.open) opened.add(key);
    else opened.delete(key);
    record({ open: [...opened] });
    load();
  });
  items.set(key, { key, node, load });
  return items.get(key);
}

function statusLabel(row) {
  const unexpected = hasMark(row, "unexpected");
  if (row.status === "fail" && !unexpected) return "known failure";
  if (row.status === "pass" && unexpected) return "unexpected pass";
  return row.status;
}

function testSummary(row) {
  const marks = Object.keys(index.marks).filter((mark) => mark !== "unexpected" && hasMark(row, mark));
  const badges = [statusLabel(row), ...marks.map((mark) => index.marks[mark])].map(badge);
  return element("summary", {}, ...badges, code(row.test), element("span", { class: "quiet" }, row.cell.name));
}

function testBody(row, { results, runs }) {
  const { cell, at, test } = row;
  const remark = hasMark(row, "no-launch") ? ", so it does not count" : "";
  const facts = [`launches: ${results.launches[at]}${remark}`, `${results.seconds[at].toFixed(2)} s`];
  if (hasMark(row, "flaky")) facts.push("it failed, and then passed in a fresh process");
  if (hasMark(row, "hardware-only")) facts.push("only the real GPU shows this failure");
  const link = addressOf({ triton: cell.row, gpu: cell.about.gpu, evidence: cell.about.evidence, test, open: keyOf(row) });
  const log = results.log[at].replace(/\x1b\[[0-9;]*m/g, "");
  const launched = results.launched[at];

  const body = element("div", { class: "body" });
  if (results.message[at]) body.append(element("p", { class: "message" }, code(results.message[at])));
  if (results.location[at]) body.append(element("p", { class: "location" }, "At ", code(results.location[at])));
  for (const warning of results.warnings[at]) body.append(element("p", { class: "warning" }, badge("warning"), " ", code(warning)));
  body.append(element("p", { class: "quiet" }, `${facts.join("; ")}. `, element("a", { href: link }, "Link")));
  if (log) body.append(element("pre", { tabindex: 0, "aria-label": "Log" }, log));
  body.append(...kernelSections(row, launched.rows, runs[launched.run]));
  return body;
}
