// Conveniences only: every page works without them.
//
// data-live     a part that is replaced when the page is fetched again
// data-refresh  the server is still at work, so fetch the page again soon
// data-every    fetch it again every so many seconds
// data-follow   an address that gives a branch's head: fetch the page again when that changes
// data-guard    a form whose text must not be lost by leaving the page

const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const pause = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let hasUnsavedText = false;

root.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time")) {
    time.textContent = times.format(new Date(time.dateTime));
    time.title = time.dateTime;
  }
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.status >= 400 && response.status < 500) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const wasAtEnd = one("[data-follow]") && innerHeight + scrollY >= root.scrollHeight - 80;
  const focused = document.activeElement?.getAttribute("href");
  const fresh = page.querySelectorAll("[data-live]");
  showLocalTimes(page);
  for (const open of document.querySelectorAll("details[id][open]")) {
    page.getElementById(open.id)?.setAttribute("open", "");
  }
  for (const [index, part] of document.querySelectorAll("[data-live]").entries()) {
    if (fresh[index]) part.replaceWith(fresh[index]);
  }
  if (focused) one(`main a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  if (wasAtEnd) scrollTo(0, root.scrollHeight);
}

async function hasMoved({ follow, head }) {
  const response = await fetch(follow);
  return !response.ok || (await response.text()) !== head;
}

async function keepFresh() {
  for (;;) {
    const followed = one("[data-follow]");
    const isWaiting = one("[data-refresh]");
    const every = one("[data-every]")?.dataset.every;
    if (!followed && !isWaiting && !every) return;
    await pause(isWaiting ? 0.1 : followed ? 1 : every);
    try {
      const isWanted = !document.hidden && (isWaiting || getSelection().isCollapsed);
      if (isWanted && (!followed || (await hasMoved(followed.dataset)))) await refresh();
      root.classList.remove("offline");
    } catch {
      root.classList.add("offline");
      await pause(3);
    }
  }
}

addEventListener("DOMContentLoaded", () => {
  showLocalTimes(document);
  one(".tabs")?.scrollTo(one(".tabs [aria-current]")?.offsetLeft - 100, 0);
  if (!location.hash) one(".following")?.scrollIntoView({ block: "nearest" });
  keepFresh();
});

addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) switchTheme();
  if (target.closest("[data-back]")) history.back();
  if (!target.closest(".menu")) one(".menu[open]")?.removeAttribute("open");
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") one(".menu[open]")?.removeAttribute("open");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  if (event.key === "/" && !event.target.closest("input, textarea, select") && one("#find")) {
    event.preventDefault();
    one("#find").focus();
  }
});

addEventListener("input", ({ target }) => {
  const { chooses } = target.dataset;
  if (chooses) target.form.elements[chooses].value = "written";
  hasUnsavedText ||= target.matches("[data-guard] textarea");
});

addEventListener("submit", ({ target }) => {
  hasUnsavedText &&= !target.matches("[data-guard]");
});

addEventListener("beforeunload", (event) => {
  if (hasUnsavedText) event.preventDefault();
});
