// The shared-memory view: each config against its GPU's limit.

const CONFIGS_AT_A_TIME = 15;
const configsListedIn = (state) => Number(state.get("configs")) || CONFIGS_AT_A_TIME;
const FITS = ["within the limit", "over the limit"];
const isOver = ({ bytes, limit }) => bytes > limit;
let usage;

function prepareMemory() {
  addOptions("fit", FITS);
  const showMore = () => change({ configs: configsListedIn(address()) + CONFIGS_AT_A_TIME }, { replace: true });
  byId("more-configs").addEventListener("click", showMore);
}

// Each config on each GPU, nearest to the limit first. The versions in which it takes the same amount share a record.
async function readUsage() {
  const configs = new Map();
  for (const cell of index.cells.filter(({ speaks_for_gpu, about }) => speaks_for_gpu && about.shared_bytes)) {
    const { gpu, shared_bytes: limit } = cell.about;
    for (const run of (await detailsOf(cell)).runs) {
      run.shared_bytes.forEach((bytes, at) => {
        if (bytes === null) return;
        const [kernel, file, config] = [run.name[at], run.file[at], run.config[at]];
        const key = [gpu, limit, bytes, kernel, file, config].join("\n");
        if (!configs.has(key)) configs.set(key, { gpu, limit, bytes, kernel, file, config, versions: [] });
        const { versions } = configs.get(key);
        if (!versions.includes(cell.row)) versions.push(cell.row);
      });
    }
  }
  // Twice the limit is as near to it as half.
  const nearness = ({ bytes, limit }) => Math.min(bytes, limit) / Math.max(bytes, limit);
  const sorted = [...configs.values()].sort((one, other) => nearness(other) - nearness(one));
  addOptions("kernel", distinct(sorted.map(({ kernel }) => kernel)).sort());
  return sorted;
}

async function showMemory(state) {
  const [triton, gpu, kernel, fit] = ["triton", "gpu", "kernel", "fit"].map((name) => state.get(name) ?? "");
  const measured = await (usage ??= readUsage());
  document.querySelector("[name=kernel]").value = kernel;
  const inAnyVersion = measured.filter((config) => allows(gpu, config.gpu) && allows(kernel, config.kernel));
  const configs = inAnyVersion.filter((config) => (!triton || config.versions.includes(triton)) && allows(fit, FITS[Number(isOver(config))]));
  const rows = configs.slice(0, configsListedIn(state)).map(configRow);
  const titles = ["Kernel", "Config", "GPU", "Triton", "Bytes", "Limit", "Of the limit"];
  const nothing = measured.length ? "No config matches the filters." : "No kernel was compiled for a GPU.";
  byId("config-count").textContent = `${counted(configs.length, "config")}, ${inFull(configs.filter(isOver).length)} over the limit`;
  byId("nearest").replaceChildren(rows.length ? table(titles, rows) : nothing);
  byId("more-configs").hidden = rows.length === configs.length;
  byId("charts").replaceChildren(...charts(inAnyVersion));
}

function configRow({ gpu, limit, bytes, kernel, file, config, versions }) {
  const share = percent(bytes, limit);
  return [
    element("a", { href: addressOf({ search: kernel, gpu }), title: file }, code(kernel)),
    config,
    gpu,
    versions.join(", "),
    inFull(bytes),
    inFull(limit),
    isOver({ bytes, limit }) ? element("span", { class: "red" }, `${share}, over`) : share,
  ];
}
