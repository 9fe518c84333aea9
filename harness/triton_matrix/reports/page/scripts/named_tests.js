// Turns a report's "and 5 more" into links to those tests.

const testsBehind = (button) => JSON.parse(button.dataset.tests).map((number) => index.tests[number]);

function prepareNamedTests() {
  addEventListener("click", ({ target }) => {
    if (target.matches("button[data-tests]")) unfoldTests(target).focus();
  });
}

// Gives the first of the links.
function unfoldTests(button) {
  const { cell } = button.dataset;
  const links = element("span");
  for (const test of testsBehind(button)) {
    links.append(", ", element("a", { class: "test", href: addressOf({ test, open: cell && rowKey(cell, test) }) }, code(test)));
  }
  button.replaceWith(links);
  return links.firstElementChild;
}
