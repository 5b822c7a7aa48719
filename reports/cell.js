// The panel that shows one cell, with a result for each host that ran it.

function startCellPanel(data) {
  const dialog = document.getElementById("cell");
  let shown = null;
  dialog.onclose = () => {
    if (!dialog.open && currentView().has("cell")) go({ cell: [] });
  };
  dialog.onclick = ({ target }) => {
    if (target === dialog) dialog.close();
  };

  return async (view) => {
    const id = view.get("cell");
    if (id === shown) return;
    shown = id;
    if (id === null) return dialog.close();
    const ids = cellsNamed(data, id);
    const found = ids.length === 1 ? ids[0] : null;
    const results = data.results.filter((result) => result.id === found).sort((a, b) => a.code - b.code);
    const articles = await Promise.all(results.map((result, at) => resultArticle(data, result, at === 0)))
      .catch((error) => element("p", { className: "caveat" }, error.message));
    if (id !== shown) return;
    const values = results[0]?.place.map((value, axis) => element("li", {},
      element("span", {}, shortName(data.axes[axis].name)), " ", shortName(data.axes[axis].values[value])));
    fill(dialog,
      element("header", {}, element("h2", { id: "cell-title" }, `Cell ${shortName(found ?? id)}`),
        element("button", { type: "button", onclick: () => dialog.close() }, "Close")),
      element("div", {},
        values ? element("ul", { className: "values" }, values) : noSingleCell(ids),
        results.length > 1 && element("p", {}, `${results.length} results, one below the other:`,
          results.map(({ code }) => [" ", chip(data.statuses[code])])),
        articles));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
    for (const log of dialog.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
  };
}

/** The cell with this id, or else every cell whose id starts with these digits. */
function cellsNamed(data, text) {
  if (data.results.some(({ id }) => id === text)) return [text];
  const start = text.trim().toLowerCase();
  return start ? [...new Set(data.results.map(({ id }) => id).filter((id) => id.startsWith(start)))] : [];
}

function noSingleCell(ids) {
  if (ids.length === 0) return element("p", {}, "This run has no such cell.");
  const link = (id) => [" ", element("a", { href: linkTo({ cell: [id] }) }, shortName(id))];
  return element("p", {}, `The ids of ${ids.length} cells start with these digits:`, ids.slice(0, 50).map(link));
}

/** The history is the cell's and covers every host, so only the `first` result shows it. */
async function resultArticle(data, result, first) {
  const { resultsPerFile, environmentsPerFile } = data.limits;
  const chunk = await load(`results-${Math.floor(result.position / resultsPerFile)}`);
  const detail = chunk.results[result.position % resultsPerFile];
  const installed = detail.environment !== null
    && (await load(`environments-${Math.floor(detail.environment / environmentsPerFile)}`))[detail.environment % environmentsPerFile];
  const status = data.statuses[result.code];
  const [summary, page, since] = detail.failure ?? [];
  return element("article", {},
    element("h3", {}, chip(status), " ", status.meaning, detail.host && ` · on ${detail.host}`),
    detail.error && element("pre", { className: "error" }, detail.error),
    summary && element("p", {}, element("a", { href: page }, summary), element("br"), element("span", { className: "quiet" }, `${since}.`)),
    detail.tests && element("p", {}, element("a", { href: `tests.html#cell=${encodeURIComponent(result.id)}` }, `Its tests: ${detail.tests}`)),
    detail.flags.map((flag) => element("p", { className: "caveat" }, flag)),
    detail.advice && titled("What to try", element("p", {}, element("b", {}, `${detail.advice.title}. `),
      detail.advice.advice.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part)),
      detail.advice.source && [" ", element("a", { href: detail.advice.source, rel: "nofollow noopener" }, "Source")])),
    stageList(detail, result.side < 0),
    titled("Log", logView(detail)),
    detail.artifacts.length > 0 && titled("Artifacts", artifactList(detail.artifacts)),
    detail.rerun && addCopyButton(element("figure", { className: "commands" },
      element("figcaption", {}, element("h4", {}, "Run it again")), element("pre", {}, detail.rerun))),
    first && detail.history.length > 0 && titled("History", historyView(data, detail.history, chunk.statuses)),
    detail.sections.map(([title, facts]) => titled(title, factList(facts))),
    installed && titled("Environment", [factList(installed.facts), packageTable(installed.packages)]));
}

function titled(title, content) {
  return [element("h4", {}, title), content];
}

function factList(facts) {
  return element("dl", { className: "facts" }, facts.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function stageList({ stages, ended_in: last }, failed) {
  const all = last === null || stages.some(({ name }) => name === last) ? stages : [...stages, { name: last }];
  const stage = ({ name, seconds }) => {
    const label = seconds == null ? name : `${name} ${seconds.toFixed(2)} s`;
    const ended = { style: failed ? "fail" : "skipped", mark: "✕", label: `ended in ${label}` };
    return element("li", {}, chip(name === last ? ended : { style: "plain", mark: "›", label }));
  };
  return all.length > 0 && titled("Stages", element("ol", { className: "stages" }, all.map(stage)));
}

function logView({ log, excerpt, debug_log: debugLog }) {
  return [
    log === null ? element("p", { className: "quiet" }, "There is no log.")
      : element("pre", { className: "log", tabIndex: 0 }, excerpt || "(empty)"),
    element("p", { className: "quiet" }, log && element("a", { href: log }, "The whole log"), log && debugLog && " · ",
      debugLog && element("a", { href: debugLog }, "The rerun with a backtrace")),
  ];
}

/** Only links: the page never loads what a probe wrote. */
function artifactList(paths) {
  const link = (href) => element("a", { href, rel: "noopener" }, href.split("/").slice(2).join("/"));
  return element("ul", { className: "artifacts" }, paths.map((path) => element("li", {}, link(path))));
}

/** A mark for each result, oldest first; then the changes in words, newest first. */
function historyView(data, history, statuses) {
  const mark = ([run, code]) => {
    const title = `${data.runs[run]}: ${statuses[code].label}`;
    return element("span", { className: `chip ${statuses[code].style}`, title }, statuses[code].mark);
  };
  const runs = [...groupBy(history, ([run]) => run)]
    .map(([run, results]) => [data.runs[run], [...new Set(results.map(([, code]) => statuses[code].label))].sort().join(" and ")]);
  const changes = runs.filter(([, words], at) => words !== runs[at - 1]?.[1]);
  return [
    element("p", { className: "history", ariaHidden: "true" }, history.map(mark)),
    factList(changes.reverse().slice(0, 10).map(([time, words]) => [`from ${time}`, words])),
  ];
}

function packageTable(packages) {
  const row = ([direct, [name, version, hash, source]]) => element("tr", {},
    element("td", {}, direct ? element("b", {}, name) : name), element("td", {}, version),
    element("td", { className: "hash" }, hash, hash && source && element("br"), source));
  const titles = ["Package", "Version", "Hash and source"].map((title) => element("th", { scope: "col" }, title));
  return packages.length > 0 && element("div", { className: "scroll" }, element("table", { className: "plain packages" },
    element("thead", {}, element("tr", {}, titles)), element("tbody", {}, packages.map(row))));
}
