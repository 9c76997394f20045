// Shows a curve's values at the point that is nearest to the pointer.
const RING_REACH = 3; // in the chart's units: a ring this near wins over the curve's other points
const LABELS = { threshold: "threshold", recall: "recall", false_positive_rate: "FPR", precision: "precision", f1: "F1" };

// Gives the nearest point, or all the rings that lie on it.
function nearest(curves, panel, pointer) {
  const { x, y, width, end } = panel.dataset;
  const points = curves.flatMap((curve) => curve.points[x].flatMap((across, at) => {
    const up = curve.points[y][at];
    if (across === null || up === null) return [];
    const place = { x: (across * width) / end, y: 100 - up };
    return { curve, at, place, distance: Math.hypot(place.x - pointer.x, place.y - pointer.y) };
  })).sort((a, b) => a.distance - b.distance);
  const rings = points.filter(({ curve, at, distance }) => curve.points.is_ring[at] && distance < RING_REACH);
  return rings.length ? rings.filter((ring) => ring.distance < rings[0].distance + 1) : points.slice(0, 1);
}

function describe({ curve, at }) {
  const values = Object.entries(LABELS)
    .filter(([name]) => name === "threshold" || curve.points[name][at] !== null)
    .map(([name, label]) => {
      const value = curve.points[name][at];
      return `${label} ${name === "threshold" ? curve.labels[at] : value.toFixed(1)}`;
    });
  return `${curve.name}: ${values.join(", ")}`;
}

for (const figure of document.querySelectorAll("figure[data-curves]")) {
  let curves;
  for (const panel of figure.querySelectorAll(".panel svg")) {
    const [cursor, reading] = [".cursor", ".reading"].map((it) => panel.parentElement.querySelector(it));
    panel.onpointermove = panel.onpointerdown = (event) => {
      curves ??= JSON.parse(figure.dataset.curves);
      const toPanel = panel.getScreenCTM().inverse();
      const found = nearest(curves, panel, new DOMPoint(event.clientX, event.clientY).matrixTransform(toPanel));
      if (!found.length) return;
      cursor.setAttribute("cx", found[0].place.x);
      cursor.setAttribute("cy", found[0].place.y);
      reading.textContent = [...new Set(found.map(describe))].join("\n");
    };
  }
}
