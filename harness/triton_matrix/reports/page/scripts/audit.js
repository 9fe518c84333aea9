// The audit view: one upgrade at a time, with its tests named.

const MOST_UNFOLDED = 100;
const audits = all("[data-upgrade]");

function prepareAudit() {
  addOptions("upgrade", audits.map((audit) => audit.dataset.upgrade));
  byId("upgrade").parentElement.hidden = audits.length < 2;
}

function showAudit(state) {
  const chosen = audits.find((audit) => audit.dataset.upgrade === state.get("upgrade")) ?? audits.at(-1);
  if (!chosen) return;
  for (const audit of audits) audit.hidden = audit !== chosen;
  byId("upgrade").value = chosen.dataset.upgrade;
  for (const button of all("button[data-tests]", chosen)) {
    if (testsBehind(button).length <= MOST_UNFOLDED) unfoldTests(button);
  }
}
