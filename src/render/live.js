// Keeps the daemon's page up to date. The daemon lays it out; this only takes over what has changed.
"use strict";
const trouble = document.getElementById("trouble");
let shownAt = new Date();

// Nodes that stay keep the reader's selection and scroll position.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((node, i) => (olds[i] ? patch(olds[i], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

async function refresh() {
  // Not location.href, which may hold a key that fetch() would refuse.
  const url = location.origin + location.pathname + location.search;
  const answer = await fetch(url, { signal: AbortSignal.timeout(5000) });
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
  if (answer.ok && fresh) {
    patch(document.querySelector("main"), fresh);
    shownAt = new Date();
  }
  return answer.ok && fresh ? 200 : answer.ok ? 0 : answer.status;
}

async function follow() {
  if (!document.hidden) {
    const status = await refresh().catch(() => 0);
    const cause = status === 401 ? "The API key is not valid: reload to give another." : "The daemon does not answer.";
    trouble.textContent = status === 200 ? "" : `${cause} This is how things stood at ${shownAt.toLocaleTimeString()}.`;
    // Each further try would make the browser ask again.
    if (status === 401) return;
  }
  setTimeout(follow, 1000);
}
setTimeout(follow, 1000);
