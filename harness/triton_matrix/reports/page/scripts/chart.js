// Charts of shared memory by Triton version: one for each GPU, all on one scale.

const PLOT = { width: 440, height: 250, left: 46, right: 430, top: 14, bottom: 222 };
const shape = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const kib = (bytes) => Math.round(bytes / 102.4) / 10;

function charts(configs) {
  const present = new Set(configs.flatMap((config) => config.versions));
  const versions = VERSIONS.filter((version) => present.has(version));
  const most = configs.reduce((largest, { bytes, limit }) => Math.max(largest, bytes, limit), 0);
  const byGpu = Map.groupBy(configs, (config) => config.gpu);
  return index.gpus.filter((gpu) => byGpu.has(gpu)).map((gpu) => {
    const amounts = versions.map((version) => amountsIn(byGpu.get(gpu).filter((config) => config.versions.includes(version))));
    return figure({ gpu, limit: byGpu.get(gpu)[0].limit, amounts }, versions, most);
  });
}

// Each distinct amount, from the least, with a few of the kernels that ask for it.
function amountsIn(configs) {
  const amounts = [...Map.groupBy(configs, (config) => config.bytes)].sort(([one], [other]) => one - other);
  return amounts.map(([bytes, alike]) => ({ bytes, kernels: distinct(alike.map((config) => config.kernel)).slice(0, 5) }));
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
  const peaks = amounts.flatMap((sorted, column) => (sorted.length ? [`${x(column)},${y(sorted.at(-1).bytes)}`] : []));
  plot.append(shape("polyline", { class: "largest", points: peaks.join(" ") }));
  versions.forEach((version, column) => {
    const name = version.split(/[ +]|\.post|\.dev/)[0];
    plot.append(shape("text", { x: x(column), y: PLOT.bottom + 18, "text-anchor": "middle" }, name, shape("title", {}, version)));
    for (const { bytes, kernels } of amounts[column]) {
      const tip = shape("title", {}, `${version}: ${inFull(bytes)} bytes in ${kernels.join(", ")}`);
      const cross = { class: "over", d: `M${x(column) - 4},${y(bytes) - 4}l8,8m0,-8l-8,8` };
      plot.append(bytes > limit ? shape("path", cross, tip) : shape("circle", { class: "fits", cx: x(column), cy: y(bytes), r: 3.5 }, tip));
    }
  });

  const rows = versions.flatMap((version, column) => {
    const largest = amounts[column].at(-1);
    return largest ? [[version, largest.kernels[0], kib(largest.bytes), percent(largest.bytes, limit)]] : [];
  });
  const figures = element("details", { class: "quiet" }, element("summary", {}, "Figures"), table(["Triton", "Largest", "KiB", "Of the limit"], rows));
  return element("figure", {}, element("figcaption", {}, `${gpu} `, element("span", { class: "quiet" }, `KiB; limit ${kib(limit)}`)), plot, figures);
}
