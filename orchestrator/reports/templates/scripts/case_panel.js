// A case opens in its card, if the page shows one. Any other case opens in this panel.
const panel = html("section", { id: "case-panel", "aria-label": "The open case" });
(document.querySelector("main") ?? document.body).prepend(panel);
const idOfCard = (card) => viewIn("#" + card.id).case;
const cards = new Map([...document.querySelectorAll("details.case[id]")].map((card) => [idOfCard(card), card]));
const openAtFirst = new Set([...cards.values()].filter((card) => card.open));
let inPanel;

function resetCards() {
  for (const card of cards.values()) card.open = openAtFirst.has(card);
}

async function fillPanel(id) {
  if (id === inPanel) return;
  inPanel = id;
  if (!id) return panel.replaceChildren();
  const row = rowsById.get(id), content = document.createElement("template");
  if (row) content.innerHTML = await markupOf(row); // Rendered and escaped along with the rest of the page.
  if (id !== inPanel) return; // Another was opened meanwhile.
  content.content.firstElementChild?.removeAttribute("id");
  const missing = html("p", { class: "warning", role: "alert", tabindex: -1 }, `This run has no case called ${id}`);
  panel.replaceChildren(html("button", { id: "close" }, "Close"), row ? content.content : missing);
  addLocateLink(panel, id);
}

function addLocateLink(element, id) {
  const located = byId("located");
  if (!located || decodeURIComponent(located.dataset.case) !== id) return;
  const copy = located.cloneNode(true);
  copy.removeAttribute("id");
  element.querySelector("summary + div")?.prepend(copy);
}

// Returns the element that shows the case.
async function showCase(id) {
  const card = cards.get(id)?.offsetParent ? cards.get(id) : null;
  if (card) card.open = true;
  await fillPanel(card ? undefined : id);
  return card ?? (id && panel);
}

for (const [id, card] of cards) addLocateLink(card, id);
