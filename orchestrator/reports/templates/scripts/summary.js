// Each thing that the reader does changes the address, and the page is drawn from the address.
const hasTable = Boolean(byId("cases") && byId("search")); // A template may leave either out.

let opened; // The element that shows the case in the address.

async function draw() {
  const view = viewIn(location.hash);
  document.body.classList.toggle("narrowed", hasTable && Boolean(view.q || view.show));
  if (hasTable) {
    showControls(view);
    showTable(view);
  }
  opened = await showCase(view.case);
}

function goToCase() {
  if (!opened) return;
  opened.querySelector("summary, [role=alert]")?.focus({ preventScroll: true });
  opened.scrollIntoView();
}

async function change(changes, kind) {
  remember(changes, kind);
  await draw();
  if (changes.case) goToCase();
}

function followLink(event, link) {
  const wanted = viewIn(link.hash);
  if (!isPlainClick(event) || !Object.keys(wanted).length) return;
  event.preventDefault();
  link.focus({ preventScroll: true }); // Safari gives a link no focus on a click.
  change(wanted.case ? wanted : { case: "", q: "", rows: "", ...wanted });
}

async function closeCase() {
  const id = viewIn(location.hash).case, origin = history.state?.origin, card = cards.get(id);
  await change({ case: "" });
  if (card) card.open = false;
  if (returnTo(origin)) return;
  const link = [...document.querySelectorAll("#cases a")].find((each) => viewIn(each.hash).case === id);
  (card?.offsetParent ? card.firstElementChild : (link ?? byId("search")))?.focus();
}

// A card may be open without being in the address, as the first failures are.
function closeByKey({ target }) {
  const id = viewIn(location.hash).case, card = target.closest("details.case[id][open]");
  if (card && idOfCard(card) !== id) {
    card.open = false;
    card.firstElementChild.focus();
  } else if (id) closeCase();
}

async function search({ target }) {
  await change({ q: target.value, rows: "" }, "search");
  if (viewIn(location.hash).case) target.scrollIntoView(); // Or the open case would push the results out of sight.
}

function sortBy(button) {
  const name = button.textContent.trim();
  change({ sort: viewIn(location.hash).sort === name ? `-${name}` : name });
}

const CLICKS = {
  "a[href^='#']": followLink,
  "#close": closeCase,
  "details.case[id] > summary": (_, summary) => rememberToggle(summary.parentElement, idOfCard(summary.parentElement)),
  "#cases th button": (_, button) => sortBy(button),
  "#more": () => change({ rows: rowLimitOf(viewIn(location.hash)) + 1000 }, "rows"),
};
document.addEventListener("click", (event) => {
  const selector = Object.keys(CLICKS).find((each) => event.target.closest(each));
  if (selector) CLICKS[selector](event, event.target.closest(selector));
});

if (hasTable) {
  byId("search").addEventListener("input", search);
  byId("filter").addEventListener("input", (event) => change({ show: event.target.value, rows: "" }));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
    event.preventDefault();
    byId("search").focus();
  });
  panel.after(byId("search").closest(".controls") ?? ""); // Above the failures, so that the first Tab reaches it.
  byId("browser")?.removeAttribute("hidden");
}
onEscape(closeByKey);
await followAddress(() => {
  resetCards();
  return draw();
}, goToCase);
