// Each thing that the reader does changes the address, and the page is drawn from the address.
const hasTable = Boolean(byId("cases") && byId("search")); // A template may leave either out.

let opener; // The link that was followed last.

async function show({ goesToCase = false } = {}) {
  const view = viewIn(location.hash);
  document.body.classList.toggle("narrowed", hasTable && Boolean(view.q || view.show));
  if (hasTable) {
    showControls(view);
    showTable(view);
  }
  const opened = await showCase(view.case);
  if (opened && goesToCase) {
    opened.querySelector("summary, [role=alert]")?.focus({ preventScroll: true });
    opened.scrollIntoView();
  }
}

function change(changes, kind) {
  remember(changes, kind);
  return show({ goesToCase: Boolean(changes.case) });
}

function followLink(event, link) {
  const wanted = viewIn(link.hash);
  if (event.ctrlKey || event.metaKey || event.shiftKey || !Object.keys(wanted).length) return;
  event.preventDefault();
  opener = link;
  change(wanted.case ? wanted : { case: "", q: "", rows: "", ...wanted });
}

async function closeCase() {
  await change({ case: "" });
  // The table has been drawn anew, so its link is another element by now.
  const links = [opener, ...document.querySelectorAll("#cases a")].filter((link) => link?.isConnected);
  (links.find((link) => link.hash === opener?.hash) ?? byId("search"))?.focus();
}

function toggleCard(card) {
  const id = idOfCard(card);
  // The click's own effect comes first, and then the card is as the reader wants it.
  setTimeout(() => {
    if (card.open || viewIn(location.hash).case === id) remember({ case: card.open ? id : "" }, "card");
  });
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
  "details.case[id] > summary": (_, summary) => toggleCard(summary.parentElement),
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
addEventListener("hashchange", () => {
  resetCards();
  show({ goesToCase: true });
});
await show({ goesToCase: true });
