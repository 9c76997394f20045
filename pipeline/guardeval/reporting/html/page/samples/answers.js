// Each run's verdict on a sample, with its output.
const OUTCOMES = {
  tp: "true positive", fp: "false positive", fn: "false negative", tn: "true negative",
};

function addAnswers(parent, sample, pattern) {
  const columns = add(parent, "div", "", "answers");
  const answers = shownAnswers(sample);
  for (const answer of answers) addAnswer(columns, answer, inChosenRun(answer) ? pattern : null);
  if (!columns.querySelector(".output")) {
    if (!sample.has_outputs) add(parent, "p", "This file leaves out this row's outputs.", "notes");
    return;
  }
  const hasMark = columns.querySelector(".output mark") !== null;
  addToggle(parent, "toggle", String(sample.sample), hasMark, (isOpen) => {
    columns.classList.toggle("open", isOpen);
    return `${isOpen ? "Hide" : "Show"} the output${answers.length > 1 ? "s" : ""}`;
  });
  parent.append(columns);
}

function addAnswer(parent, answer, pattern) {
  const column = add(parent, "div", "", `answer run${answer.run}`);
  const name = add(column, "h4");
  add(name, "span", String(answer.run + 1), "key");
  name.append(runNames[answer.run]);
  const scored = prediction(answer);
  const counted = answer.outcome && `${scored ? "" : "counted as a "}${OUTCOMES[answer.outcome]}`;
  const verdict = listed(scored ?? answer.status.replace("_", " "), counted, answer.flip);
  add(column, "p", verdict, isWrong(answer) ? "verdict wrong" : "verdict");
  const facts = listed(
    probabilityText(answer.probability),
    scored && answer.verdict !== scored && `the model's own verdict is ${answer.verdict}`,
    answer.labels_disagree && "the output has both label words",
    answer.conflict && "its first verdict differs from the one in <result>",
    answer.split_vote && "the draws disagree",
    answer.cut_off && "output cut off",
    ...(answer.streams ?? []).map(streamText),
    ...(answer.changes ?? []),
    answer.warning,
  );
  if (facts) add(column, "p", facts, "notes");
  if (answer.categories?.length) {
    add(column, "p", "Categories: ", "notes")
      .append(addWithHits(column, "span", answer.categories.join(", "), pattern));
  }
  if (answer.error) addWithHits(column, "pre", answer.error, pattern, "wrong");
  if (answer.scores) {
    const ranked = answer.scores.toSorted((a, b) => b.score - a.score);
    const lines = ranked.map((each) => `${each.label}: ${each.score?.toPrecision(4) ?? "not a number"}`);
    add(column, "pre", ["Class scores, as the model gave them", ...lines].join("\n"), "output");
  }
  const hasDraws = answer.answers?.some((each) => each.draw > 0);
  for (const each of answer.answers ?? []) {
    const asked = listed(each.policy && `Policy ${each.policy}`, hasDraws && `draw ${each.draw + 1}`);
    const request = add(column, "div", "", "output");
    add(request, "h5", `${asked}: ${listed(each.verdict ?? "no verdict", probabilityText(each.probability))}`);
    if (each.output) addWithHits(request, "pre", each.output, pattern);
  }
  if (!answer.answers && answer.output) addWithHits(column, "pre", answer.output, pattern, "output");
}
