// For each figure on the page: the text that is clipped, printed over other text, or printed over a panel.
async (figures) => {
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;

  // A line's box has blank space above and below its letters, which may overlap without harm.
  function ink(line) {
    const { left, right, top, bottom } = line.getBoundingClientRect();
    const blank = 0.15 * parseFloat(getComputedStyle(line).fontSize);
    const isUpright = Math.abs(line.closest("text").getCTM().b) > 0.9;
    return isUpright ? { left: left + blank, right: right - blank, top, bottom } : { left, right, top: top + blank, bottom: bottom - blank };
  }

  function panelsOf(element, frame) {
    return Object.values(element._fullLayout._plots).filter(({ xaxis }) => xaxis.visible).map(({ xaxis, yaxis }) => ({
      left: frame.left + xaxis._offset + 2, right: frame.left + xaxis._offset + xaxis._length - 2,
      top: frame.top + yaxis._offset + 2, bottom: frame.top + yaxis._offset + yaxis._length - 2,
    }));
  }

  const found = {};
  for (const [name, { data, layout }] of Object.entries(figures)) {
    const element = document.body.appendChild(document.createElement("div"));
    element.style.cssText = `display: inline-block; vertical-align: top; margin: 4px; outline: 1px solid #ccc; width: ${layout.width}px; height: ${layout.height}px`;
    await Plotly.newPlot(element, data, layout, { staticPlot: true });
    const frame = element.querySelector("svg").getBoundingClientRect();
    const bars = Array.from(element.querySelectorAll(".cbfill"), (bar) => bar.getBoundingClientRect());
    const panels = [...panelsOf(element, frame), ...bars];
    const lines = Array.from(element.querySelectorAll("text"))
      .flatMap((text) => (text.querySelector(".line") ? Array.from(text.querySelectorAll(".line")) : [text]))
      .filter((line) => line.textContent.trim() && line.getBoundingClientRect().width)
      .map((line) => ({ words: line.textContent, belongsInside: line.closest(".plot, .overplot, .annotation"), ...ink(line) }));
    const faults = lines.length ? [] : ["no text was drawn"];
    lines.forEach((line, index) => {
      const isClipped = line.left < frame.left || line.right > frame.right || line.top < frame.top || line.bottom > frame.bottom;
      if (isClipped) faults.push(`clipped: ${line.words}`);
      if (!line.belongsInside && panels.some((panel) => overlap(line, panel))) faults.push(`over a panel: ${line.words}`);
      for (const other of lines.slice(0, index)) if (overlap(line, other)) faults.push(`${line.words} over ${other.words}`);
    });
    if (element.querySelector(".legend .scrollbar")?.getAttribute("height") > 0) faults.push("the legend is cut short");
    if (faults.length) found[name] = faults;
  }
  return found;
}
