// Shows the causes of the matching results, each in the words of those results.

const MOST_WORDINGS = 3;
const cards = all("[data-cause]").map((node) => {
  const [kind, headline] = all("h3 > *", node).map((part) => part.textContent);
  return { node, id: node.dataset.cause, kind, headline };
});
const sizes = Map.groupBy(
  index.cells.flatMap((cell) => Object.values(cell.failures).flat()),
  (wording) => index.wordings[wording].cause,
);

function showCauses(rows, wanted) {
  const sightings = rows.filter((row) => row.failures.length).flatMap((row) => row.failures.map((wording) => ({ row, wording })));
  const byCause = Map.groupBy(sightings, ({ wording }) => wording.cause);
  for (const card of cards) {
    card.node.hidden = !byCause.has(card.id) || !allows(wanted.cause, card.id);
    if (!card.node.hidden) wordCard(card, byCause.get(card.id));
  }
  const shown = cards.filter(({ node }) => !node.hidden).length;
  byId("cause-count").textContent = counted(shown, "cause");
  byId("no-cause").hidden = shown > 0;
}

function wordCard(card, sightings) {
  const total = sizes.get(card.id).length;
  const isPart = sightings.length < total;
  const groups = [...Map.groupBy(sightings, ({ wording }) => wording)].sort(([, one], [, other]) => other.length - one.length);
  const [first, ...others] = isPart ? groups.map(([wording]) => wording) : [card];
  card.node.querySelector("h3").replaceChildren(badge(first.kind), " ", code(first.headline));

  const notes = others.slice(0, MOST_WORDINGS - 1).map(({ headline }) => element("div", {}, "Also ", code(headline)));
  const alone = sightings.filter(({ row }) => hasMark(row, "hardware-only")).length;
  if (alone) notes.push(badge(`${inFull(alone)} ${index.marks["hardware-only"]}`));
  if (isPart) notes.push(element("small", {}, `The filters leave ${inFull(sightings.length)} of its ${inFull(total)} results. Over all of them:`));
  card.node.querySelector(".here").replaceChildren(...notes);
}
