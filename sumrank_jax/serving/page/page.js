// Documents reach the page only through textContent, so nothing in them can become markup.
const byId = (id) => document.getElementById(id);
const files = new Set();

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text, dir: "auto" }, properties);
}

function say(text, problem = false) {
  byId("status").textContent = text;
  byId("status").className = problem ? "problem" : "";
}

async function addFiles(chosen) {
  const skipped = [];
  for (const file of [...chosen]) {
    const text = await readText(file).catch(() => null);
    if (text === null || text.includes("\0")) {
      skipped.push(file.name);
      continue;
    }
    const entry = { name: file.name, text };
    const item = element("li", file.name);
    const remove = element("button", "×", { type: "button", ariaLabel: `Remove ${file.name}` });
    remove.onclick = () => {
      files.delete(entry);
      item.remove();
    };
    item.append(remove);
    files.add(entry);
    byId("files").append(item);
  }
  if (skipped.length) say(`Left out, since they aren't text: ${skipped.join(", ")}`, true);
}

// Unlike file.text(), a FileReader follows a byte order mark, which Windows' UTF-16 files have.
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsText(file);
  });
}

function documents() {
  const pasted = byId("pasted").value.split(/^[ \t]*-{3,}[ \t]*$/m).map((text) => text.trim()).filter(Boolean);
  return [...pasted.map((text, index) => ({ name: `Document ${index + 1}`, text })), ...files];
}

function show(result, name) {
  const item = element("li", "", { className: result.refused ? "refused" : "", dir: "ltr" });
  const heading = element("div", "", { className: "heading", dir: "ltr" });
  const score = result.relevance_score;
  heading.append(element("h2", name), element("meter", "", { value: score }), element("span", score.toFixed(3)));
  item.append(heading, element("p", result.summary));
  return item;
}

async function rank() {
  const sent = documents();
  if (!sent.length) return say("Paste or drop at least one document.", true);
  say("Ranking…");
  const start = performance.now();
  const key = byId("key").value;
  const response = await fetch("v2/rerank", {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: JSON.stringify({ query: byId("query").value, documents: sent.map(({ text }) => text) }),
  });
  if (response.status === 401) {
    byId("key-field").hidden = false;
    byId("key").focus();
    return say("Enter this server's key.", true);
  }
  const reply = await response.json().catch(() => ({ message: `${response.status} ${response.statusText}` }));
  if (!response.ok) return say(reply.message, true);
  byId("results").replaceChildren(...reply.results.map((result) => show(result, sent[result.index].name)));
  if (reply.degraded) return say("The ranker gave no order, so this is the fallback's.", true);
  say(`Ranked ${sent.length} in ${((performance.now() - start) / 1000).toFixed(2)} s.`);
}

byId("form").onsubmit = async (event) => {
  event.preventDefault();
  byId("results").replaceChildren();
  byId("rank").disabled = true;
  await rank().catch((error) => say(`The request failed: ${error.message}`, true));
  byId("rank").disabled = false;
};
byId("choose").onclick = () => byId("chooser").click();
byId("chooser").onchange = async ({ target }) => {
  await addFiles(target.files);
  target.value = "";
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  addFiles(event.dataTransfer.files);
};
