// A view is all that the reader has chosen. It lives in the address alone, so reloading, Back and links all keep it.
const VIEW_KEYS = ["case", "q", "show", "sort", "rows", "section"];

function viewIn(hash) {
  const stated = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(VIEW_KEYS.filter((key) => stated.has(key)).map((key) => [key, stated.get(key)]));
}

function hashOf(view) {
  const pairs = VIEW_KEYS.filter((key) => view[key]).map((key) => [key, view[key]]);
  return "#" + new URLSearchParams(pairs).toString().replaceAll("+", "%20");
}

// Changes of one `kind` in a row, such as the letters of a search, make one step for Back.
// A step that opens a case also keeps its `origin`, the place to which closing the case leads back.
function remember(changes, kind = null) {
  const hash = hashOf({ ...viewIn(location.hash), ...changes });
  const isSameStep = hash === (location.hash || "#") || (kind !== null && history.state?.kind === kind);
  notePlace();
  const origin = changes.case && kind === null ? history.state.place : undefined;
  history[isSameStep ? "replaceState" : "pushState"]({ kind, origin }, "", hash);
}

// The click's own effect comes first, and then the card is as the reader wants it.
function rememberToggle(card, id) {
  setTimeout(() => {
    if (card.open || viewIn(location.hash).case === id) remember({ case: card.open ? id : "" }, "card");
  });
}

// In a search box that holds text, the key has its usual job.
function onEscape(listener) {
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !(event.target.matches("input") && event.target.value)) listener(event);
  });
}

const isPlainClick = (event) => !(event.ctrlKey || event.metaKey || event.shiftKey);
