// What a reader would stumble over on the page that is open. Returns a line for each fault.
async () => {
  const faults = [], width = document.documentElement.clientWidth;
  const named = (node) => (node.textContent.trim() || node.alt || node.tagName).slice(0, 50);
  const overlaps = (labels) => labels.forEach(([name, a], index) => {
    for (const [other, b] of labels.slice(0, index))
      if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1)
        faults.push(`overlap: ${other} and ${name}`);
  });

  // Text that a box cuts off or scrolls has run off the page too, so it is the text's own lines that are measured.
  const lines = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    if (!node.data.trim() || !node.parentElement.checkVisibility({ visibilityProperty: true })) continue;
    const range = document.createRange();
    range.selectNode(node);
    for (const { left, right, top, bottom, height } of range.getClientRects()) // less the room between lines
      lines.push([named(node), { left, right, top: top + height / 4, bottom: bottom - height / 4 }]);
  }
  overlaps(lines);
  for (const [name, box] of [...lines, ...[...document.images].map((image) => [named(image), image.getBoundingClientRect()])])
    if (box.left < -1 || box.right > width + 1) faults.push(`off the page: ${name}`);
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");

  for (const table of document.querySelectorAll("table"))
    if (!(table.caption || table.closest("figure")?.querySelector("figcaption"))) faults.push(`no caption: ${named(table)}`);
  for (const caption of document.querySelectorAll("caption, figcaption"))
    if (!caption.querySelector("a[href]")) faults.push(`no link to its source: ${named(caption)}`);

  // A chart is opened in place of its image, at the same size, so that its labels can be measured.
  for (const image of [...document.images]) {
    if (!image.alt) faults.push("an image has no alt text");
    if (!image.naturalWidth) faults.push(`broken image: ${named(image)}`);
    if (!image.src.startsWith("data:image/svg")) continue;
    const source = await (await fetch(image.src)).text(), { width, height } = image.getBoundingClientRect();
    const chart = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
    Object.assign(chart.style, { width: `${width}px`, height: `${height}px` });
    image.replaceWith(chart);
    const frame = chart.getBoundingClientRect(), comment = (label) => [...label.childNodes].find((node) => node.nodeType == 8);
    const labels = [...chart.querySelectorAll("text, g[id^=text_]")].map((label) => [named(comment(label) ?? label), label.getBoundingClientRect()]);
    overlaps(labels);
    for (const [name, box] of labels)
      if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1 || box.bottom > frame.bottom + 1)
        faults.push(`off its chart: ${name}`);
    chart.replaceWith(image);
  }
  return [...new Set(faults)];
}
