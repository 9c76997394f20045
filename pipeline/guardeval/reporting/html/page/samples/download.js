// Saves the samples that match the filters as a CSV file, with a line for each run's answer.

// An apostrophe goes before text that a spreadsheet would run as a formula.
function csvField(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

// Gives [sample, answer] pairs. A variant stands as a sample, with its own text and label.
function answersToSave(sample) {
  const own = shownAnswers(sample).map((answer) => [sample, answer]);
  const ofVariant = ({ variant, own_row: row, id, prompt, response, image_text: pictured }, answer) => [
    { ...sample, variant, row: row ?? sample.row, id, prompt: pictured ?? prompt, response, gold: answer.gold },
    answer,
  ];
  const variants = isViewOfVariants() ? shownVariants(sample) : [];
  return [...own, ...variants.flatMap((each) => each.answers.map((answer) => ofVariant(each, answer)))];
}

function download() {
  const asJson = (list) => (list?.length ? JSON.stringify(list) : null);
  const columns = new Map([
    ...["benchmark", "row", "id", "task", "gold"].map((name) => [name, (sample) => sample[name]]),
    ["run", (_, answer) => runNames[answer.run]],
    ["prediction", (_, answer) => prediction(answer)],
    ...["status", "verdict", "probability", "outcome", "flip", "output", "error"].map(
      (name) => [name, (_, answer) => answer[name]]),
    ...["categories", "scores", "answers"].map((name) => [name, (_, answer) => asJson(answer[name])]),
    ["history", (sample) => asJson(sample.history)],
    ...["prompt", "response", "own_policy", "image_name"].map((name) => [name, (sample) => sample[name]]),
    ["gold_categories", (sample) => asJson(sample.gold_categories)],
    ["image_sha256", (sample) => sample.image],
  ]);
  if (isViewOfVariants()) {
    columns.set("variant", (sample) => sample.variant);
    columns.set("turned_wrong", (sample, answer) => ("variant" in sample ? answer.turned : null));
  }
  if (matches.some((sample) => sample.by.some((answer) => answer.streams))) {
    columns.set("stopped_after_words", (_, answer) => earliestStop(answer));
  }
  for (const source of new Set(matches.flatMap((sample) => [...sample.extra.keys()]))) {
    if (source === "id" && matches.every((each) => (each.extra.get("id") ?? each.id) === each.id)) continue;
    let name = source;
    while (columns.has(name)) name = `source_${name}`;
    columns.set(name, (sample) => sample.extra.get(source));
  }
  const readers = [...columns.values()];
  const records = matches.flatMap(answersToSave).map((pair) => readers.map((read) => read(...pair)));
  const lines = [[...columns.keys()], ...records].map((each) => `${each.map(csvField).join(",")}\r\n`);
  // Without the byte order mark, Excel reads UTF-8 as another encoding.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "samples.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
