const stored = (id) => JSON.parse(document.getElementById(id).textContent);
const figures = stored("figures");
const profiles = new Map(Object.entries(stored("profiles")));
// The sorts and the open twin are kept with the page's place in the browser's history, so that Back finds them again.
const remembered = () => history.state ?? {};

// Figures are drawn one at a time, so that the page can be read meanwhile.
(async () => {
  for (const element of document.querySelectorAll(".figure")) {
    const name = element.dataset.figure;
    const config = { responsive: true, displaylogo: false, showSendToCloud: false, toImageButtonOptions: { format: "svg", filename: name } };
    await Plotly.newPlot(element, figures[name].data, figures[name].layout, config);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "true";
})();

// Fitting. A table that is too wide wraps its cells, then breaks the long ones anywhere, and then all of them.

function fit(frame) {
  frame.firstElementChild.className = "";
  for (const step of ["wrapped", "broken", "shattered"]) {
    if (frame.scrollWidth > frame.clientWidth) frame.firstElementChild.classList.add(step);
  }
}
const fitAll = () => document.querySelectorAll(".scroll").forEach(fit);
fitAll();
window.addEventListener("resize", fitAll);
document.addEventListener("toggle", fitAll, true);

// Sorting. Numbers come before text, and what is missing comes last in either direction.

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading, sign) {
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const cells = Array.from(body.rows, (row) => row.cells[heading.cellIndex]);
  const isMissing = (cell) => cell.dataset.number === "nan";
  const isText = (cell) => !("number" in cell.dataset);
  const number = (cell) => Number(cell.dataset.number?.replace("inf", "Infinity"));
  cells.sort((a, b) => {
    if (isMissing(a) || isMissing(b)) return isMissing(a) - isMissing(b);
    return sign * (isText(a) - isText(b) || number(a) - number(b) || collator.compare(a.textContent, b.textContent));
  });
  body.replaceChildren(...cells.map((cell) => cell.parentElement));
  fit(heading.closest(".scroll"));
}

const headings = Array.from(document.querySelectorAll("th"));
const sorts = remembered().sorts ?? [];
const keepSorts = () => history.replaceState({ ...remembered(), sorts }, "");
for (const [index, sign] of sorts) if (headings[index]) sortBy(headings[index], sign);
headings.forEach((heading, index) => {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    sortBy(heading, sign);
    sorts.push([index, sign]);
    keepSorts();
  });
});
window.addEventListener("hashchange", keepSorts);

// Filtering. A term of the page must match whole, so that NESTED is not EACH-NESTED, and wd0 is not wd0.01.
// Any other word may be part of a term or of a cell.

const filter = document.getElementById("filter");
const twins = Array.from(document.querySelectorAll("#twins-table tbody tr"), (row) => {
  const terms = profiles.get(row.cells[0].textContent)?.terms ?? [];
  return { row, terms, texts: [...terms, ...Array.from(row.cells, (cell) => cell.textContent.toLowerCase())] };
});
const knownTerms = new Set(twins.flatMap((twin) => twin.terms));

function termsIn(query) {
  // Names drop the zeros at the end of a number.
  const words = query.toLowerCase().split(/,?\s+/).filter(Boolean);
  const terms = [];
  while (words.length) {
    let count = words.length;
    while (count > 1 && !knownTerms.has(words.slice(0, count).join(" "))) count--;
    const term = words.splice(0, count).join(" ");
    terms.push(knownTerms.has(term) ? term : term.replace(/([a-z=]\d+)\.0*(?=-|$)/, "$1"));
  }
  return terms;
}

function matches(twin, term) {
  if (knownTerms.has(term)) return twin.terms.includes(term);
  const endsInNumber = /[a-z=]\d+(\.\d+)?$/.test(term); // it must then not stop within a longer number
  return twin.texts.some((text) => text.split(term).slice(1).some((rest) => !endsInNumber || !/^[\d.]/.test(rest)));
}

function applyFilter() {
  const terms = termsIn(filter.value);
  for (const twin of twins) twin.row.hidden = !terms.every((term) => matches(twin, term));
  document.getElementById("count").value = `${twins.filter((twin) => !twin.row.hidden).length} of ${twins.length} twins`;
}
filter.addEventListener("input", applyFilter);
// After Back, the browser restores the text just after this event, and fires none of its own.
window.addEventListener("pageshow", () => setTimeout(applyFilter));

// A twin's dialog. It is a step in the browser's history, so Back closes it and Forward opens it again.

const dialog = document.getElementById("profile");

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function elementsOf({ title, lines, sketch, code, table }) {
  const withCode = (line) => line.split("`").map((text, place) => (place % 2 ? make("code", text) : text));
  const elements = [make("h4", title), ...lines.map((line) => make("p", ...withCode(line)))];
  if (sketch) elements.push(Object.assign(make("div"), { innerHTML: sketch })); // which holds no text of the user's
  if (table.length) {
    const rows = table.map((row, place) => make("tr", ...row.map((cell) => make(place ? "td" : "th", cell))));
    elements.push(make("table", ...rows));
  }
  return code ? [...elements, make("pre", code)] : elements;
}

function followHistory() {
  const name = remembered().twin;
  if (!profiles.has(name)) return dialog.close();
  const { lead, parts } = profiles.get(name);
  dialog.lastElementChild.replaceChildren(make("h3", name), make("p", lead), ...parts.flatMap(elementsOf));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

for (const button of document.querySelectorAll("button.twin")) {
  button.addEventListener("click", () => {
    history.pushState({ sorts, twin: button.textContent }, "");
    followHistory();
  });
}
dialog.addEventListener("close", () => !dialog.open && "twin" in remembered() && history.back());
window.addEventListener("popstate", followHistory);
followHistory();
