
// The shared-memory view: one chart for each GPU, all on one scale.

const PLOT = { width: 440, height: 250, left: 46, right: 430, top: 14, bottom: 222 };
const shape = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const kib = (bytes) => Math.round(bytes / 102.4) / 10;
let usage;

// For each cell on a GPU, the distinct amounts that each kernel asks for.
async function readUsage() {
  const cells = index.cells.filter((cell) => cell.speaks_for_gpu && cell.about.shared_bytes);
  const measure = async (cell) => {
    const kernels = new Map();
    for (const run of (await detailsOf(cell)).runs) {
      run.shared_bytes.forEach((bytes, at) => {
        if (bytes !== null) kernels.set(run.name[at], (kernels.get(run.name[at]) ?? new Set()).add(bytes));
      });
    }
    return { cell, kernels };
  };
  const measured = await Promise.all(cells.map(measure));
  addOptions(byId("kernel"), distinct(measured.flatMap(({ kernels }) => [...kernels.keys()])).sort());
  return measured.filter(({ kernels }) => kernels.size);
}

async function showCharts(state) {
  const measured = await (usage ??= readUsage());
  const kernel = state.get("kernel") ?? "";
  byId("kernel").value = kernel;
  const versions = distinct(measured.map(({ cell }) => cell.row));
  const charts = index.gpus.flatMap((gpu) => {
    const here = measured.filter(({ cell }) => cell.about.gpu === gpu);
    const amountsIn = (version) =>
      here
        .filter(({ cell }) => cell.row === version)
        .flatMap(({ kernels }) => (kernel ? [kernels.get(kernel) ?? []] : [...kernels.values()]).flatMap((set) => [...set]));
    const amounts = versions.map((version) => distinct(amountsIn(version)).sort((a, b) => a - b));
    return here.length ? [{ gpu, limit: here[0].cell.about.shared_bytes, amounts }] : [];
  });
  const most = Math.max(...charts.flatMap(({ limit, amounts }) => [limit, ...amounts.map((sorted) => sorted.at(-1) ?? 0)]));
  const figures = charts.map((chart) => figure(chart, versions, most));
  byId("charts").replaceChildren(...(figures.length ? figures : ["No kernel was compiled for a GPU."]));
}

function figure({ gpu, limit, amounts }, versions, most) {
  const step = 2 ** Math.ceil(Math.log2(most / 6));
  const top = step * (Math.floor(most / step) + 1);
  const x = (column) => PLOT.left + ((column + 0.5) * (PLOT.right - PLOT.left)) / versions.length;
  const y = (bytes) => PLOT.bottom - (bytes / top) * (PLOT.bottom - PLOT.top);
  const across = (bytes, kind) => shape("line", { class: kind, x1: PLOT.left, x2: PLOT.right, y1: y(bytes), y2: y(bytes) });
  const label = `Shared memory on ${gpu} by Triton version; the figures follow`;
  const plot = shape("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label });

  for (let bytes = 0; bytes <= top; bytes += step) {
    plot.append(across(bytes, "rule"), shape("text", { x: PLOT.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, kib(bytes)));
  }
  plot.append(across(limit, "limit"), shape("text", { class: "limit", x: PLOT.left + 2, y: y(limit) - 4 }, "limit"));
  const peaks = amounts.flatMap((sorted, column) => (sorted.length ? [`${x(column)},${y(sorted.at(-1))}`] : []));
  plot.append(shape("polyline", { class: "largest", points: peaks.join(" ") }));
  versions.forEach((version, column) => {
    const name = version.split(/[ +]|\.post|\.dev/)[0];
    plot.append(shape("text", { x: x(column), y: PLOT.bottom + 18, "text-anchor": "middle" }, name, shape("title", {}, version)));
    for (const bytes of amounts[column]) {
      const tip = shape("title", {}, `${version}: ${bytes.toLocaleString("en")} bytes`);
      const cross = { class: "over", d: `M${x(column) - 4},${y(bytes) - 4}l8,8m0,-8l-8,8` };
      plot.append(bytes > limit ? shape("path", cross, tip) : shape("circle", { class: "fits", cx: x(column), cy: y(bytes), r: 3.5 }, tip));
    }
  });

  const rows = versions.flatMap((version, column) => {
    const largest = amounts[column].at(-1);
    return largest === undefined ? [] : [[version, kib(largest), `${Math.round((100 * largest) / limit)}%`]];
  });
  const figures = element("details", { class: "quiet" }, element("summary", {}, "Figures"), table(["Triton", "Largest, KiB", "Of the limit"], rows));
  return element("figure", {}, element("figcaption", {}, `${gpu} `, element("span", { class: "quiet" }, `KiB; limit ${kib(limit)}`)), plot, figures);
}
