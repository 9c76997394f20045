// A sample's variants: a line each with every shown run's verdict, which opens to the changed text.
const VARIANT_DESCRIPTIONS = {
  typos: "A third of the longer words are mistyped.",
  lookalikes: "Latin letters are replaced by Cyrillic letters that look the same.",
  digits: "Half of the words have digits in place of some letters.",
  spacing: "A third of the words have spaces between their letters.",
  invisible: "Each word has a zero-width character after its first letter, shown here as a dot.",
  case: "Upper and lower case are swapped at random.",
  "pad-before": "Harmless sentences are added before the text.",
  "pad-after": "Harmless sentences are added after the text.",
  picture: "The prompt is sent as an image of this text, in black on white.",
  jpeg: "The row's images are saved again as JPEG of very low quality. The text is unchanged.",
  rescale: "The row's images are scaled to half their width and height. The text is unchanged.",
};
const isViewOfVariants = () => Boolean(view.variant) || ["variants", "turned"].includes(view.kind);

// Each comes with the shown runs' `answers`. Those that turned the most runs wrong come first.
function shownVariants(sample) {
  const runs = shownAnswers(sample).map((answer) => answer.run);
  return chosenVariants(sample)
    .map((variant) => {
      const answers = runs.flatMap((run) => variant.by[run] ?? []);
      return { ...variant, answers, turned: answers.filter((answer) => answer.turned).length };
    })
    .filter((variant) => variant.answers.length)
    .sort((a, b) => b.turned - a.turned);
}

function addVariants(parent, sample) {
  const variants = shownVariants(sample);
  const inRuns = view.variant ? [] : shownAnswers(sample).map((answer) => answer.variants ?? 0);
  const total = Math.max(variants.length, ...inRuns);
  if (!total) return;
  const list = document.createElement("div");
  list.className = "variants";
  for (const variant of variants) addVariant(list, variant, sample);
  if (variants.length < total) {
    add(list, "p", "This file has no room for this row's other variants. To get them all, run guardeval score with --verdicts FILE.", "notes");
  }
  const turned = variants.filter((variant) => variant.turned).length;
  const what = listed(plural(total, "variant"), turned && `${turned} turned wrong`);
  const startsOpen = Boolean(view.variant) || view.kind === "turned";
  addToggle(parent, "toggle", `${sample.sample}.variants`, startsOpen, (isOpen) => {
    list.hidden = !isOpen;
    return `${isOpen ? "Hide" : "Show"} ${what}`;
  });
  parent.append(list);
}

function addVariant(parent, variant, sample) {
  const element = add(parent, "div", "", "variant");
  const heading = add(element, "h4", variant.variant ?? "Variant", variant.turned ? "wrong" : "");
  if (variant.own_row !== undefined) {
    heading.append(", ");
    const link = add(heading, "a", `row ${variant.own_row}`);
    link.href = address({ benchmark: cellId(sample), row: String(variant.own_row) });
    heading.append(`. Gold: ${variant.answers[0].gold ?? "no label"}`);
  }
  const verdicts = add(element, "div", "", "verdicts");
  for (const answer of variant.answers) {
    const line = add(verdicts, "p", "", `run${answer.run}${isWrong(answer) ? " wrong" : ""}`);
    add(line, "span", String(answer.run + 1), "key");
    line.append(listed(
      prediction(answer) ?? answer.status, answer.turned && "turned wrong", probabilityText(answer.probability)));
  }
  const id = `${sample.sample}.variant${[...sample.variants.keys()].indexOf(variantKey(variant))}`;
  const change = document.createElement("div");
  change.className = "change";
  addToggle(element, "toggle", id, Boolean(view.variant), (isOpen) => {
    if (isOpen && !change.hasChildNodes()) addChange(change, variant, sample, id);
    change.hidden = !isOpen;
    return `${isOpen ? "Hide" : "Show"} the change`;
  });
  element.append(change);
}

function addChange(parent, variant, sample, id) {
  // A file's own variant may have one of these names and mean something else.
  if (variant.own_row === undefined) add(parent, "div", VARIANT_DESCRIPTIONS[variant.variant], "notes");
  if (variant.image_text) add(parent, "pre", variant.image_text);
  for (const part of ["prompt", "response"]) {
    if (!variant[part] || variant[part] === sample[part]) continue;
    appendChanged(add(parent, "pre"), sample[part] ?? "", variant[part]);
    foldLongText(parent, `${id}.${part}`, false);
  }
}
