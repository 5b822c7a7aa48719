// "Find your GPU": narrows the list of answers, and says "not tested" for any other GPU.

const MAX_UNTESTED = 8;
const FILLER_WORDS = ["amd", "radeon", "graphics", "gpu", "tm"];

function startFinder(data) {
  const input = document.getElementById("gpu");
  if (!input) return () => {};
  const known = new Map(data.targets);
  const answers = [...document.querySelectorAll(".gpu")].map((node) => {
    const products = node.querySelector(".products");
    const listed = products.textContent;
    const names = [...new Set([...listed.split(", "), ...(known.get(node.dataset.target) ?? [])])];
    return { node, products, listed, names, ...node.dataset };
  });
  input.hidden = false;
  input.oninput = () => go({ gpu: input.value ? [input.value] : [] }, { replace: true });

  let shown = "";
  return (view) => {
    const query = view.get("gpu") ?? "";
    if (query === shown) return;
    input.value = shown = query;
    const words = wordsOf(query);
    const everyGpu = [...answers, ...data.targets.map(([target, names]) => ({ target, names }))];
    // "RX 6700" must not also find the 6700S while a closer match exists.
    const best = Math.max(1, ...everyGpu.map((gpu) => match(gpu, words).score));
    const matches = (gpu) => match(gpu, words).score >= best;

    const tested = answers.filter(matches);
    const others = everyGpu.slice(answers.length).filter((gpu) => !answers.some(({ target }) => target === gpu.target));
    const untested = words.length ? others.filter(matches) : [];
    const only = tested.length + untested.length === 1;
    for (const answer of answers) {
      answer.node.hidden = !tested.includes(answer);
      answer.node.open = only && tested.includes(answer);
      answer.products.textContent = (words.length && match(answer, words).names.join(", ")) || answer.listed;
    }
    fill(document.getElementById("untested"),
      untested.slice(0, MAX_UNTESTED).map((gpu) => untestedRow(gpu, match(gpu, words).names, only)));
    document.querySelector(".gpus").hidden = tested.length + untested.length === 0;
    document.getElementById("found").textContent = verdictOnSearch(query, words, tested.length, untested.length);
  };
}

/** Splits letters from digits too, so that "7900xtx" finds "RX 7900 XTX". */
function wordsOf(text) {
  return (text.toLowerCase().match(/[a-z]+|[0-9]+/g) ?? []).filter((word) => !FILLER_WORDS.includes(word));
}

/** 2 if one of a GPU's names holds all the words, 1 if the last is only begun, else 0. */
function match(gpu, words) {
  if (!words.length) return { score: 2, names: [] };
  const scoreOf = (name) => {
    const has = wordsOf(name);
    if (!words.slice(0, -1).every((word) => has.includes(word))) return 0;
    return has.includes(words.at(-1)) ? 2 : Number(has.some((word) => word.startsWith(words.at(-1))));
  };
  const ofTarget = gpu.slug === words.join("") ? 2 : scoreOf(gpu.target);
  const score = Math.max(ofTarget, ...gpu.names.map(scoreOf));
  return { score, names: score > ofTarget ? gpu.names.filter((name) => scoreOf(name) === score) : [] };
}

function untestedRow(gpu, matching, open) {
  return element("details", { className: "gpu", open },
    element("summary", {}, element("b", {}, gpu.target), " ",
      element("span", { className: "products" }, (matching.length ? matching : gpu.names).join(", ")), " ",
      chip({ style: "not-run", mark: "·", label: "not tested" })),
    element("div", { className: "answer" }, element("p", {}, `This run has no cell for ${gpu.target}. It may work, or not.`)));
}

function verdictOnSearch(query, words, tested, untested) {
  if (!words.length) return "A GPU that is not listed was not tested.";
  if (tested + untested === 0) {
    return `Not tested: no GPU here is called “${shortName(query)}”. Try its target, which rocminfo prints as gfx….`;
  }
  const found = tested + untested === 1 ? "1 target matches" : `${tested + untested} targets match`;
  return untested > MAX_UNTESTED ? `${found}; type more to see them all.` : `${found}.`;
}
