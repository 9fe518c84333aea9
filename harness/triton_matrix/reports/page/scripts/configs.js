// The kernels that a test launched, with a table of each one's configs.

const MOST_CONFIGS = 1000;
const rankOf = (outcome) => ({ ok: 2, dropped: 1 })[outcome] ?? 0;

// A section for each kernel, the broken ones first.
function kernelSections({ cell, status }, launched, kernels) {
  const isBroken = (at) => !rankOf(kernels.outcome[at]);
  const found = distinct(launched).sort((one, other) => rankOf(kernels.outcome[one]) - rankOf(kernels.outcome[other]));
  // "ok" says only that a config was built, and must not read as a verdict on a test that then failed.
  const failedLater = status === "fail" && !found.some(isBroken);
  const built = cell.word_for_ok + (failedLater ? "; test failed" : "");
  const outcomeOf = (at) => {
    const isOk = kernels.outcome[at] === "ok";
    const alarming = isOk ? failedLater : isBroken(at);
    return element("span", { class: alarming ? "red" : "", title: kernels.message[at] }, isOk ? built : kernels.outcome[at]);
  };

  const groups = Map.groupBy(found, (at) => `${kernels.file[at]}:${kernels.line[at]} ${kernels.name[at]}`);
  return [...groups.values()].map((rows, number) => {
    const broken = rows.filter(isBroken).length;
    const share = broken ? element("span", { class: "red" }, `${broken} of ${rows.length} fail`) : counted(rows.length, "config");
    const node = element("details", number ? {} : { open: "" }, element("summary", {}, code(kernels.name[rows[0]]), " ", share));
    node.addEventListener("toggle", () => node.append(...configTable(rows, kernels, outcomeOf)), { once: true });
    return node;
  });
}

// What all the configs share is said once, above the table.
function configTable(rows, kernels, outcomeOf) {
  const settings = rows.map((at) => kernels.config[at].split(", "));
  const shared = settings[0].filter((setting) => settings.every((config) => config.includes(setting)));
  const lines = rows.slice(0, MOST_CONFIGS).map((at, number) => [
    outcomeOf(at),
    element("span", { title: kernels.signature[at] }, settings[number].filter((setting) => !shared.includes(setting)).join(", ") || "as above"),
    inFull(kernels.shared_bytes[at]),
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
