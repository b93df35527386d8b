(() => {
  const { runs, statuses, cases } = JSON.parse(byId("data").textContent);
  const PAGE = 50, OPEN_AT_FIRST = 3, DOTS_UP_TO = 60;
  const CHART = { width: 360, height: 130, left: 62, right: 354, top: 12, bottom: 110 };
  const PLOT = { x: CHART.left, y: CHART.top, width: CHART.right - CHART.left, height: CHART.bottom - CHART.top };
  const casesByName = new Map(cases.map((item) => [item.name.toWellFormed(), item]));

  // Taken from parsed markup, so that the page holds no address of any kind.
  const SVG = new DOMParser().parseFromString("<svg></svg>", "text/html").body.firstChild.namespaceURI;
  const svg = (tag, attributes, ...children) => filled(document.createElementNS(SVG, tag), attributes, children);

  // The page stores repeats once. This gives a value, or null, for each run.
  const unpacked = ({ values, counts }) => values.flatMap((value, i) => Array(counts[i] ?? 1).fill(value));
  const runsWithValues = (values) => values.flatMap((value, run) => (value === null ? [] : [run]));
  const statusWord = (code) => statuses[code].replaceAll("_", " ");
  const limitOf = (view) => Math.max(Number(view.rows) || 0, PAGE);

  let described; // The picture that the tip is about.

  // Hovering, touching and the arrow keys all pick one of `present`, and show `describe` of it.
  function makeReadable(picture, { present, xOf, top, bottom, describe }) {
    const cursor = picture.appendChild(svg("path", { class: "cursor" })), tip = byId("tip");
    let place = present.length - 1;
    function show() {
      const run = present[place], [commit, started] = runs[run];
      cursor.setAttribute("d", `M${xOf(run)},${top}V${bottom}`);
      tip.textContent = [`${commit} · ${started}`, ...describe(run)].join("\n");
      tip.hidden = false;
      described = picture;
      const at = new DOMPoint(xOf(run), bottom).matrixTransform(picture.getScreenCTM());
      const room = document.documentElement.clientWidth - tip.offsetWidth;
      const above = picture.getBoundingClientRect().top - tip.offsetHeight - 4;
      tip.style.left = scrollX + Math.max(0, Math.min(at.x - tip.offsetWidth / 2, room)) + "px";
      tip.style.top = scrollY + (at.y + tip.offsetHeight + 8 < innerHeight ? at.y + 8 : above) + "px";
    }
    function hide() {
      cursor.removeAttribute("d");
      if (described === picture) tip.hidden = true; // A tap on another picture comes before this one's blur.
    }
    function leave(event) {
      if (event.pointerType !== "touch") hide(); // A finger leaves at the end of each tap.
    }
    function point(event) {
      const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
      const distance = (i) => Math.abs(xOf(present[i]) - x);
      place = present.reduce((nearest, _, i) => (distance(i) < distance(nearest) ? i : nearest), 0);
      show();
    }
    function step(event) {
      const wanted = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: present.length - 1 }[event.key];
      if (wanted === undefined) return;
      event.preventDefault();
      place = Math.max(0, Math.min(wanted, present.length - 1));
      show();
    }
    const listeners = { pointermove: point, pointerdown: point, keydown: step, focus: show, pointerleave: leave, blur: hide };
    for (const [type, listener] of Object.entries(listeners)) picture.addEventListener(type, listener);
    return filled(picture, { role: "img", tabindex: 0 }, []);
  }

  function rangeOf(values) {
    const finite = values.filter(Number.isFinite);
    return finite.length ? [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))] : [];
  }

  function axisLabels(low, high, infinities, yOf) {
    let digits = 3;
    while (digits < 8 && low !== high && low.toPrecision(digits) === high.toPrecision(digits)) digits++;
    const isTiny = (value) => value !== 0 && Math.abs(value) < 1e-3;
    const written = (value) => (isTiny(value) ? value.toExponential(digits - 1) : +value.toPrecision(digits + 1));
    const label = (value, text) => svg("text", { x: CHART.left - 5, y: yOf(value) + 4, "text-anchor": "end" }, text);
    const ends = [...new Set([low, high])].filter(Number.isFinite);
    return [...ends.map((value) => label(value, written(value))), ...infinities.map((each) => label(each, each))];
  }

  function chart(trend, edits) {
    const values = unpacked(trend.points), present = runsWithValues(values), [low, high] = rangeOf(values);
    const xOf = (run) => +(CHART.left + (PLOT.width * (run + 0.5)) / runs.length).toFixed(2);
    const infinities = ["∞", "−∞"].filter((each) => values.includes(each)), margin = infinities.length ? 0.22 : 0.08;
    function yOf(value) {
      if (!Number.isFinite(value)) return value === "∞" ? CHART.top : CHART.bottom;
      const share = low === high ? 0.5 : margin + ((1 - 2 * margin) * (value - low)) / (high - low);
      return +(CHART.bottom - PLOT.height * share).toFixed(1);
    }
    const points = present.map((run) => `${xOf(run)},${yOf(values[run])}`);
    const mark = ([first, last, verdict]) => svg("path", {
      class: `mark ${verdict} ${last > first ? "creep" : ""}`,
      d: `M${xOf(first)},${CHART.top}V${CHART.bottom}H${xOf(last)}V${CHART.top}Z`,
    });
    const picture = svg(
      "svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, "aria-label": `Trend of ${trend.figure}` },
      svg("rect", { class: "ground", ...PLOT }),
      ...axisLabels(low, high, infinities, yOf),
      svg("text", { x: CHART.left, y: CHART.height - 6 }, runs[0][0]),
      svg("text", { x: CHART.right, y: CHART.height - 6, "text-anchor": "end" }, runs.at(-1)[0]),
      ...trend.changes.map(mark),
      svg("path", { class: "edit", d: edits.map(([run]) => `M${xOf(run)},${CHART.top}l-4,-7h8z`).join("") }),
      svg("path", { class: "values", d: "M" + points.join("L") }),
      svg("path", { class: "dots", d: points.length <= DOTS_UP_TO ? points.map((at) => `M${at}h0`).join("") : "" }),
    );
    const describe = (run) => [
      `${trend.figure} = ${values[run]}`,
      ...trend.changes
        .filter(([first, last]) => first <= run && run <= last)
        .map(([, , verdict, movement]) => `${verdict}: ${movement}`),
      ...editsAt(edits, run),
    ];
    const about = [trend.better && `${trend.better} is better`, trend.machine].filter(Boolean).map((text) => " · " + text);
    return html(
      "figure", {}, html("figcaption", {}, html("b", {}, trend.figure), ...about),
      makeReadable(picture, { present, xOf, top: CHART.top, bottom: CHART.bottom, describe }),
    );
  }

  const editsAt = (edits, run) => edits.filter(([at]) => at === run).map(([, parts]) => `edited: ${parts}`);

  function trendsOf({ trends, edits }) {
    // A size that never moved needs no chart.
    const levels = (trend) => [...new Set(trend.points.values)].filter((value) => value !== null);
    const isFixed = (trend) => !trend.better && levels(trend).length === 1;
    const drawn = trends.filter((trend) => !isFixed(trend)).sort((a, b) => !a.changes.length - !b.changes.length);
    const fixed = trends.filter(isFixed).map((trend) => `${trend.figure} = ${levels(trend)[0]}`);
    const latestEdits = edits.slice(-5).reverse().map(([run, parts]) => `${parts} at ${runs[run][0]}`);
    const lines = [
      !trends.length && "It has no figures.",
      fixed.length && `Always the same: ${fixed.join("; ")}`,
      edits.length && `Edited: ${latestEdits.join("; ")}${edits.length > 5 ? `; and ${edits.length - 5} times before` : ""}`,
    ];
    return html(
      "div", {}, html("div", { class: "charts" }, ...drawn.map((trend) => chart(trend, edits))),
      ...lines.filter(Boolean).map((line) => html("p", { class: "soft" }, line)),
    );
  }

  const badgesOf = (item, marks) =>
    marks.filter((mark) => item[mark]).flatMap((mark) => [" ", html("span", { class: `badge ${mark}` }, mark)]);

  // Each is made once, so that it stays open through a search. Its charts are drawn when it first opens.
  function sectionOf(item) {
    if (item.section) return item.section;
    const summary = html("summary", {}, item.name, ...badgesOf(item, ["worse", "flaky"]));
    item.section = html("details", { class: item.worse ? "case worse" : "case" }, summary);
    summary.addEventListener("click", () => rememberToggle(item.section, item.name.toWellFormed()));
    item.section.addEventListener("toggle", () => open(item), { once: true });
    return item.section;
  }

  function open(item) {
    const section = sectionOf(item);
    section.open = true;
    if (section.children.length === 1) section.append(trendsOf(item));
  }

  function statusRow(item) {
    const codes = unpacked(item.statuses), outlines = statuses.map(() => "");
    const narrowest = runs.length / 400;  // Or one red run among thousands wouldn't show.
    let first = 0;
    item.statuses.values.forEach((code, i) => {
      const count = item.statuses.counts[i] ?? 1, width = statuses[code] === "passed" ? count : Math.max(count, narrowest);
      if (code !== null) outlines[code] += `M${Math.min(first, runs.length - width)},0h${width}v1h${-width}z`;
      first += count;
    });
    const picture = svg(
      "svg", { viewBox: `0 0 ${runs.length} 1`, preserveAspectRatio: "none", "aria-label": `Statuses of ${item.name}` },
      ...outlines.flatMap((d, code) => (d ? [svg("path", { class: `status ${statuses[code]}`, d })] : [])),
    );
    const describe = (run) => [statusWord(codes[run]), ...editsAt(item.edits, run)];
    return [
      html("span", {}, html("a", { href: hashOf({ case: item.name }) }, item.name), ...badgesOf(item, ["flaky"])),
      makeReadable(picture, { present: runsWithValues(codes), xOf: (run) => run + 0.5, top: 0, bottom: 1, describe }),
    ];
  }

  function draw() {
    const view = viewIn(location.hash), wanted = casesByName.get(view.case);
    if (byId("search").value !== (view.q ?? "")) byId("search").value = view.q ?? "";
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const matching = cases.filter((item) => words.every((word) => item.name.toLowerCase().includes(word)));
    const shown = matching.slice(0, limitOf(view)), ends = [runs[0], runs.at(-1)].map(([commit]) => html("span", {}, commit));
    byId("count").textContent = `${shown.length} of ${matching.length} shown`;
    for (const button of document.querySelectorAll("button.more")) button.hidden = matching.length === shown.length;
    if (wanted && !shown.includes(wanted)) shown.unshift(wanted);
    byId("trend-list").replaceChildren(...shown.map(sectionOf));
    byId("status-grid").replaceChildren(html("div", { class: "span soft" }, ...ends), ...shown.flatMap(statusRow));
    byId("tip").hidden = true;
    if (wanted) open(wanted);
  }

  function arrive() {
    const view = viewIn(location.hash), section = casesByName.get(view.case)?.section;
    (byId(view.section ?? location.hash.slice(1)) ?? section)?.scrollIntoView();
    if (!view.section) section?.firstElementChild.focus({ preventScroll: true });
  }

  function change(changes, kind) {
    remember({ section: "", ...changes }, kind);
    draw();
  }

  function followLink(event) {
    const link = event.target.closest("a[href^='#']");
    if (!link || !isPlainClick(event)) return;
    event.preventDefault();
    link.focus({ preventScroll: true });
    change(link.closest("nav") ? { section: link.hash.slice(1) } : viewIn(link.hash));
    arrive();
  }

  function closeCase({ target }) {
    const named = casesByName.get(viewIn(location.hash).case)?.section, origin = history.state?.origin;
    const section = target.closest("details.case[open]") ?? named;
    if (!section) return;
    if (section === named) change({ case: "" });
    section.open = false;
    if (section !== named || !returnTo(origin)) (section.isConnected ? section.firstElementChild : byId("search")).focus();
  }

  byId("search").addEventListener("input", ({ target }) => change({ q: target.value, case: "", rows: "" }, "search"));
  for (const button of document.querySelectorAll("button.more")) {
    button.addEventListener("click", () => change({ rows: limitOf(viewIn(location.hash)) + 4 * PAGE }, "rows"));
  }
  document.addEventListener("click", followLink);
  onEscape(closeCase);
  document.querySelector(".controls").hidden = false;
  cases.slice(0, OPEN_AT_FIRST).forEach(open);
  followAddress(draw, arrive);
})();
