// Finds the results that the filters leave.

const FILTERS = ["search", "triton", "gpu", "evidence", "status", "cause", "test"];
const WORST_FIRST = ["fail", "not-run", "inconclusive", "pass", "unsupported", "skip"];
const filtersIn = (state) => Object.fromEntries(FILTERS.map((name) => [name, state.get(name) ?? ""]));
const allows = (wanted, value) => !wanted || wanted === value;

function matchingCells({ triton, gpu, evidence }) {
  return index.cells.filter(({ row, about }) => allows(triton, row) && allows(gpu, about.gpu) && allows(evidence, about.evidence));
}

// Worst first.
async function matchingRows(wanted) {
  const cells = matchingCells(wanted);
  const searches = await Promise.all(cells.map((cell) => searchIn(cell, wanted.search.trim())));
  const byStatus = Object.fromEntries(WORST_FIRST.map((status) => [status, []]));
  const none = [];
  cells.forEach((cell, number) => {
    const marked = Object.hasOwn(cell.marks, wanted.status) ? cell.marks[wanted.status] : null;
    cell.tests.forEach((test, at) => {
      const status = index.statuses[cell.statuses[at]];
      const failures = cell.failures[test]?.map((wording) => index.wordings[wording]) ?? none;
      if (marked ? !marked.has(test) : !allows(wanted.status, status)) return;
      if (wanted.cause && !failures.some(({ cause }) => cause === wanted.cause)) return;
      if (!allows(wanted.test, index.tests[test])) return;
      const row = { cell, at, test: index.tests[test], status, failures };
      if (searches[number](row)) byStatus[status].push(row);
    });
  });
  return [].concat(...Object.values(byStatus));
}

const hasMark = ({ cell, at }, mark) => cell.marks[mark].has(cell.tests[at]);

// Gives a function that says whether any text of a row, or of its kernels, holds `phrase`, whatever its case and spacing.
async function searchIn(cell, phrase) {
  if (!phrase) return () => true;
  const pattern = new RegExp(phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "i");
  const found = (text) => pattern.test(text);
  const { results, runs } = await detailsOf(cell);
  const kernelsFound = runs.map(({ name, file, message }) => name.map((_, at) => [name[at], file[at], message[at]].some(found)));
  return ({ at, test, failures }) => {
    const { run, rows } = results.launched[at];
    return (
      [test, results.message[at], results.location[at], results.log[at], ...results.warnings[at]].some(found) ||
      failures.some(({ cause, kind, headline }) => found(`${cause} ${kind}: ${headline}`)) ||
      rows.some((row) => kernelsFound[run][row])
    );
  };
}
