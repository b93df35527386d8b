// A place is what is on the screen and what has the focus. Each step of the browser's history keeps its own.
// The browser would restore a distance from the top, before the script has drawn what lies above.
history.scrollRestoration = "manual";
const LANDMARKS = "h1, h2, h3, summary, p, li, tr, figure, pre, dl, .scroll, #status-grid a";
const REST_MS = 150;
const edition = document.querySelector("header")?.textContent ?? ""; // A place means nothing in another run's page.
let resting;

// Elements are drawn anew, so each goes by its position among its parent's children.
function pathTo(element) {
  const parent = element?.parentElement;
  return parent && element !== document.body ? [...pathTo(parent), [...parent.children].indexOf(element)] : [];
}

function elementAt(path) {
  return path.length ? path.reduce((parent, i) => parent?.children[i], document.body) : undefined;
}

function isOnScreen(element) {
  const { top, bottom, height } = element.getBoundingClientRect();
  return height > 0 && bottom > 0 && top < innerHeight && element.checkVisibility?.() !== false;
}

function findPlace() {
  const focused = document.activeElement === document.body ? null : document.activeElement;
  const candidates = [focused, ...document.querySelectorAll(LANDMARKS)];
  // What scrolls in a box of its own says nothing of the page's position.
  const isLandmark = (each) => each?.parentElement?.closest(".scroll") === null && isOnScreen(each);
  const landmark = scrollY ? candidates.find(isLandmark) : null;
  return { edition, scrollY, landmark: pathTo(landmark), top: landmark?.getBoundingClientRect().top, focus: pathTo(focused) };
}

function unfold(element) {
  for (let inner = element; inner; inner = inner.parentElement) {
    if (inner.parentElement?.matches("details") && !inner.matches("summary")) inner.parentElement.open = true;
  }
}

// Returns whether there was such a place.
function returnTo(place) {
  if (place?.edition !== edition) return false;
  const landmark = elementAt(place.landmark), focused = elementAt(place.focus);
  unfold(landmark);
  if (focused) focused.focus({ preventScroll: true });
  else document.activeElement?.blur();
  scrollTo(scrollX, landmark ? scrollY + landmark.getBoundingClientRect().top - place.top : place.scrollY);
  return true;
}

function notePlace() {
  clearTimeout(resting);
  history.replaceState({ ...history.state, place: findPlace() }, "");
}

async function afterLoading() {
  if (document.readyState !== "complete") await new Promise((done) => addEventListener("load", done));
  await new Promise((done) => setTimeout(done));
}

// `draw` shows the view in the address. `arrive` goes to it, on a step that has no place yet.
async function followAddress(draw, arrive) {
  async function enter() {
    const place = history.state?.place, { hash } = location, settle = () => returnTo(place) || arrive();
    await draw();
    settle();
    if (!byId(hash.slice(1))) return;
    await afterLoading(); // Only then does Firefox scroll to the element that the address names, and drop the focus.
    if (location.hash === hash) settle();
  }
  addEventListener("popstate", () => clearTimeout(resting));
  addEventListener("hashchange", enter);
  await enter();
  for (const type of ["scroll", "focusin"]) {
    addEventListener(type, () => {
      clearTimeout(resting); // Browsers limit how often a step may be replaced.
      resting = setTimeout(notePlace, REST_MS);
    });
  }
  addEventListener("beforeunload", notePlace);
}
