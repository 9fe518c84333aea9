// The address holds the whole state of the page, so that any view can be linked to. The reader's place is kept beside it.

const address = () => new URLSearchParams(location.hash.slice(1));
const viewOf = (state) => state.get("view") ?? "results";
const rowKey = (cellName, test) => `${cellName} ${test}`;

// A list gives a name several values, and an empty value takes the name out.
function addressWith(changes, state = address()) {
  for (const [name, values] of Object.entries(changes)) {
    state.delete(name);
    for (const value of [values].flat().filter(Boolean)) state.append(name, value);
  }
  return `#${state}`;
}

const addressOf = (state) => addressWith(state, new URLSearchParams());

const placeByAddress = new Map();
const placeByView = new Map();
let current = null; // the state on screen, which Back has already taken out of the address when we hear of it
let newest = null;
let steps = Promise.resolve();
let draw;

// `drawView` draws a state, and gives the node that a link to it should bring into sight, if any.
function followAddress(drawView) {
  draw = drawView;
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => redraw((state) => placeByAddress.get(`${state}`)));
  addEventListener("pagehide", () => history.replaceState({ place: scrollY }, ""));
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.hash !== location.hash) history.pushState(null, "", link.hash);
    redraw((state) => (link.dataset.tab ? placeByView.get(viewOf(state)) : undefined));
  });
  redraw(() => history.state?.place);
}

// Changes the state and leaves the reader where they are. With `replace`, Back skips the state that it leaves.
function change(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressWith(changes));
  redraw(() => placeByView.get(viewOf(current)));
}

// Notes a change that the page already shows.
function record(changes) {
  history.replaceState(null, "", addressWith(changes));
  noteCurrent(address());
}

// Each tab leads to the same state in another view.
function noteCurrent(state) {
  current = state;
  for (const tab of all("[data-tab]")) tab.setAttribute("href", addressWith({ view: tab.dataset.tab }));
}

// Drawing may wait for data, so each step follows the last, and one that was overtaken is left out.
// Without a known place, the view's target is shown.
function redraw(knownPlace) {
  const state = (newest = address());
  const step = async () => {
    if (state !== newest) return;
    if (current) {
      placeByAddress.set(`${current}`, scrollY);
      placeByView.set(viewOf(current), scrollY);
    }
    noteCurrent(state);
    const target = await draw(state);
    const place = knownPlace(state);
    if (place === undefined && target) bringIntoSight(target);
    else scrollTo(0, place ?? 0);
  };
  steps = steps.then(step).catch(reportError);
}

// The next Tab goes on from there.
function bringIntoSight(target) {
  target.scrollIntoView();
  target.focus({ preventScroll: true });
}
