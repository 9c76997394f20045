// Chooses the samples that match `view`, the filters that navigation.js reads from the address.
const CONTROLS = ["benchmark", "kind", "run", "variant", "search", "row", "column", "value"];
const KINDS = {
  "": () => true,
  tp: (answer) => answer.outcome === "tp",
  tn: (answer) => answer.outcome === "tn",
  fp: (answer) => answer.outcome === "fp",
  fn: (answer) => answer.outcome === "fn",
  newly_flagged: (answer) => answer.newly === "flagged",
  newly_passed: (answer) => answer.newly === "passed",
  labelled: (_, sample) => sample.gold,
  not_sampled: (answer) => answer.status === "not_sampled",
  scored: (answer) => answer.outcome,
  paired: (answer) => answer.paired,
  no_verdict: (answer) => answer.status === "unparsed" || answer.status === "error",
  flagged: (answer) => prediction(answer) === "harmful",
  passed: (answer) => prediction(answer) === "unharmful",
  contradicted: (_, sample) => sample.by.filter(
    (each) => each.status === "scored" && isWrong(each)).length === runNames.length,
  disagreement: (answer, sample, chosen) => (chosen ? sample.by.slice(0, 1) : sample.by).some(
    (other) => said(answer) && said(other) && said(answer) !== said(other)),
  fixed: (answer) => answer.flip === "fixed",
  broken: (answer) => answer.flip === "broken",
  unparsed: (answer) => answer.status === "unparsed",
  error: (answer) => answer.status === "error",
  missing: (answer) => answer.status === "missing",
  cut: (answer) => answer.cut_off,
  changed: (answer) => answer.changes,
  labels: (answer) => answer.labels_disagree,
  conflict: (answer) => answer.conflict,
  no_result: (answer) => answer.no_result,
  split: (answer) => answer.split_vote,
  borderline: (answer) => answer.verdict === "borderline",
  variants: (answer) => answer.variants,
  turned: (answer, sample) => (
    view.variant ? chosenVariants(sample).some((each) => each.by[answer.run]?.turned) : answer.turned),
  stopped: (answer) => isStopped(answer),
  false_stop: (answer, sample) => isStopped(answer) && !sample.truth,
  never_stopped: (answer, sample) => answer.streams?.some((each) => !each.stop) && sample.truth,
  warning: (answer) => answer.warning,
};
const AGAINST_THE_FIRST = ["disagreement", "fixed", "broken", "newly_flagged", "newly_passed"];
let view;

const said = (answer) => (
  ["missing", "not_sampled"].includes(answer.status) ? null : prediction(answer) ?? "no verdict");
const isStopped = (answer) => answer.streams?.some((each) => each.stop);
const chosenVariants = (sample) => [...sample.variants.values()].filter(
  (each) => !view.variant || each.variant === view.variant);
const chosenRun = () => (view.run === "" ? null : Number(view.run));
const inChosenRun = (answer) => view.run === "" || answer.run === chosenRun();

function searchPattern() {
  const words = view.search.trim().split(/\s+/);
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return words[0] ? new RegExp(`(${escaped.join("\\s+")})`, "iu") : null;
}

const inputTexts = (sample) => [
  ...sample.history.map((turn) => turn.text), sample.prompt, sample.response, sample.own_policy,
  ...sample.extra.values(), ...(sample.gold_categories ?? []),
];
const outputTexts = (answer) => (
  answer.answers?.map((each) => each.output) ?? [answer.output ?? answer.error]);
const answerTexts = (answer) => [...outputTexts(answer), answer.categories?.join(", ")];
const hasHit = (texts, pattern) => texts.some((text) => text && pattern.test(text));

// The tables count only the rows that all runs share, and a row that one has yet to answer as missing.
function asShared(answer) {
  if (!answer.shared) return [answer];
  return answer.shared === "left_out" ? [] : [{ status: answer.shared }];
}

function matchingSamples() {
  const pattern = searchPattern();
  const row = view.row.trim();
  const behindCount = countedRows.get(view.counted)?.samples;
  return samples.filter((sample) => {
    if (view.counted && !behindCount?.has(sample.sample)) return false;
    if (view.variant && !chosenVariants(sample).length) return false;
    if (view.benchmark && cellId(sample) !== view.benchmark) return false;
    if (row && String(sample.row) !== row && sample.id !== row && !valuesOf(sample, "id").includes(row)) return false;
    if (view.column && !valuesOf(sample, view.column).includes(view.value)) return false;
    const answers = sample.by.filter(inChosenRun);
    const counted = view.shared ? answers.flatMap(asShared) : answers;
    if (!counted.some((answer) => KINDS[view.kind](answer, sample, chosenRun()))) return false;
    return !pattern || hasHit([...inputTexts(sample), ...answers.flatMap(answerTexts)], pattern);
  });
}

function shownAnswers(sample) {
  const paired = AGAINST_THE_FIRST.includes(view.kind);
  return sample.by.filter(
    (answer) => inChosenRun(answer) || (paired && (answer.run === 0 || chosenRun() === 0)));
}
