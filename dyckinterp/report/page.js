const figures = JSON.parse(document.getElementById("figures").textContent);

// One figure at a time, so that the page can be read while the rest are drawn.
(async () => {
  for (const element of document.querySelectorAll(".figure")) {
    const name = element.dataset.figure;
    const config = { responsive: true, displaylogo: false, showSendToCloud: false, toImageButtonOptions: { format: "svg", filename: name } };
    await Plotly.newPlot(element, figures[name].data, figures[name].layout, config);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "true";
})();

const collator = new Intl.Collator("en", { numeric: true });
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const cells = Array.from(body.rows, (row) => row.cells[heading.cellIndex]);
    const missing = (cell) => cell.dataset.number === "NaN";
    cells.sort((a, b) => {
      if (missing(a) || missing(b)) return missing(a) - missing(b);
      const numeric = "number" in a.dataset && "number" in b.dataset;
      return sign * (numeric ? a.dataset.number - b.dataset.number : collator.compare(a.textContent, b.textContent));
    });
    body.replaceChildren(...cells.map((cell) => cell.parentElement));
  });
}

const filter = document.getElementById("filter");
const twinRows = Array.from(document.querySelectorAll("#twins-table tbody tr"));

// Each word must be found within one cell. It must not stop within a number, so that wd0 is not wd0.01.
function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (text, word) => text.split(word).slice(1).some((rest) => !/[a-z]\d+(\.\d+)?$/.test(word) || !/^[\d.]/.test(rest));
  for (const row of twinRows) {
    const texts = Array.from(row.cells, (cell) => cell.textContent.toLowerCase());
    row.hidden = !words.every((word) => texts.some((text) => holds(text, word)));
  }
  document.getElementById("count").value = `${twinRows.filter((row) => !row.hidden).length} of ${twinRows.length} twins`;
}
filter.addEventListener("input", applyFilter);
// After Back, the browser restores the text just after this event, and fires none of its own.
window.addEventListener("pageshow", () => setTimeout(applyFilter));

const profiles = JSON.parse(document.getElementById("profiles").textContent);
const dialog = document.getElementById("profile");

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

for (const button of document.querySelectorAll("button.twin")) {
  button.addEventListener("click", () => {
    const { code, summary, heads } = profiles[button.textContent];
    dialog.querySelector("h3").textContent = button.textContent;
    dialog.querySelector("pre").textContent = code;
    dialog.querySelector("ul").replaceChildren(...summary.map((line) => make("li", line.replaceAll("`", ""))));
    dialog.querySelector("tbody").replaceChildren(...heads.map((row) => make("tr", ...row.map((cell) => make("td", cell)))));
    dialog.querySelector("table").hidden = !heads.length;
    dialog.showModal();
  });
}
