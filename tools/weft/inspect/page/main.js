// What is shown: the stage, the colouring and the selected item. Joins the parts, and starts them.

const state = { stage: undefined, colouring: undefined, selected: undefined };

const view = new GraphView(byId("graph"), select, drawMinimap);
const minimap = new Minimap(byId("minimap"), view);
const search = new Search(byId("search"), byId("results"), markItems);
const timeline = profile() && new Timeline(byId("timeline"), profile());

function drawMinimap() {
  minimap.draw([state.selected, ...search.found]);
}

function markItems() {
  const { stage, selected } = state;
  const tied = selected
    ? tiedQuantizers(selected).flatMap((node) => counterparts(node, stage))
    : [];
  view.mark(selected, tied, search.found);
  drawMinimap();
}

function select(item) {
  state.selected = item;
  refill(byId("panel"), item ? describeItem(item) : describeStage(state.stage)).scrollTop = 0;
  timeline?.show(state.colouring, item);
  markItems();
}

/** Selects an item of any stage, and brings it into sight. */
function goTo(item) {
  if (item.stage !== state.stage) enterStage(item.stage);
  select(item);
  const box = nearestBox(item);
  if (box) view.reveal(box);
  else view.showStart();
}

function paint() {
  const { stage, colouring } = state;
  view.show(stage, colouring);
  minimap.recolour();
  refill(byId("legend"), legendFor(stage, colouring));
  for (const button of byId("colourings").children) {
    button.setAttribute("aria-pressed", button.textContent === colouring);
  }
}

function setColouring(colouring) {
  state.colouring = colouring;
  paint();
  view.panBy(0, 0);
  timeline?.show(colouring, state.selected);
}

function enterStage(stage) {
  Object.assign(state, { stage, selected: undefined });
  [...byId("stages").children].forEach((button, i) =>
    button.setAttribute("aria-current", i === stage.index),
  );
  paint();
  search.show(stage);
}

/** Of the boxes in sight, the one nearest to the middle that has a counterpart, and that. */
function findAnchor(stage) {
  const distance = ({ x, y }) =>
    Math.hypot(x - view.left - view.width / 2, y - view.top - view.height / 2);
  const inSight = state.stage.boxes.filter((box) => distance(box) < view.height);
  for (const box of inSight.sort((a, b) => distance(a) - distance(b))) {
    const twin = counterparts(box.item, stage).find((item) => item.box);
    if (twin) return { from: box, to: twin.box };
  }
  return undefined;
}

/** The selection, or else the part of the model that is in sight, stays. */
function switchStage(index) {
  if (index < 0 || index >= data.stages.length || index === state.stage.index) return;
  const stage = stageAt(index);
  const twins = state.selected
    ? counterparts(state.selected, stage).filter((item) => item.box)
    : [];
  if (twins.length > 0) {
    goTo(twins.reduce((best, item) => ((item.flops ?? 0) > (best.flops ?? 0) ? item : best)));
    return;
  }
  const anchor = view.top > 0 && findAnchor(stage);
  enterStage(stage);
  select(undefined);
  if (anchor)
    view.moveTo(view.left + anchor.to.x - anchor.from.x, view.top + anchor.to.y - anchor.from.y);
  else view.showStart();
}

// ---- Controls ----

/** One stage at a time, so that the page answers while a large model's are compared. */
function countChanges(index) {
  const { added, changed, removed } = changesAt(index);
  const counts = [
    ["added", "+", added],
    ["changed", "~", changed],
    ["removed", "−", removed],
  ]
    .filter(([, , nodes]) => nodes.length > 0)
    .map(([kind, sign, nodes]) =>
      html("small", { class: kind, title: `${nodes.length} ${kind}` }, sign + nodes.length),
    );
  const button = fill(byId("stages").children[index], {}, counts);
  button.classList.toggle("idle", index > 0 && counts.length === 0 && !data.stages[index].buffers);
  if (index + 1 < data.stages.length) setTimeout(countChanges, 0, index + 1);
  else byId("stages").removeAttribute("aria-busy");
}

function buildControls() {
  const name = printable(model.path.split("/").at(-1));
  document.title = `${name} – weft inspect`;
  refill(byId("model-name"), name);
  const stageButton = ({ stage }, index) =>
    html(
      "button",
      { "data-stage": stage, click: () => switchStage(index) },
      html("span", { class: "name" }, stage),
    );
  fill(byId("stages"), { "aria-busy": true }, data.stages.map(stageButton));
  for (const [colouring, { lacks }] of Object.entries(COLOURINGS)) {
    const button = html(
      "button",
      { title: lacks?.() || `Colour by ${colouring}`, click: () => setColouring(colouring) },
      colouring,
    );
    byId("colourings").appendChild(button).disabled = Boolean(lacks?.());
  }
  byId("profile").hidden = !timeline;
  byId("zoom-in").addEventListener("click", KEYS["+"]);
  byId("zoom-out").addEventListener("click", KEYS["-"]);
  byId("zoom-fit").addEventListener("click", KEYS["0"]);
}

/** Goes along an edge of the selected item or, without one, scrolls. */
function step(downwards) {
  const [near, far] = downwards ? ["from", "to"] : ["to", "from"];
  const edge = state.stage.edges.find((candidate) => candidate[near].item === state.selected);
  if (edge) goTo(edge[far].item);
  else view.panBy(0, downwards ? 80 : -80);
}

const KEYS = {
  "/": () => byId("search").select(),
  "+": () => view.zoom(1.4),
  "=": () => view.zoom(1.4),
  "-": () => view.zoom(1 / 1.4),
  0: () => view.fit(),
  "[": () => switchStage(state.stage.index - 1),
  "]": () => switchStage(state.stage.index + 1),
  Escape: () => select(undefined),
  ArrowDown: () => step(true),
  ArrowUp: () => step(false),
  ArrowLeft: () => view.panBy(-80, 0),
  ArrowRight: () => view.panBy(80, 0),
};

function pressKey(event) {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
}

function redraw() {
  view.panBy(0, 0);
  timeline?.draw();
}

/** A run or several devices are best seen in the plan, and anything else as the user wrote it. */
function start() {
  const named = data.stages.findIndex(({ stage }) => stage === data.first);
  const index = named >= 0 ? named : timeline || devices.length > 1 ? data.stages.length - 1 : 0;
  state.colouring =
    devices.length > 1 && stageAt(index).placement ? "device" : timeline ? "time" : "operator";
  buildControls();
  enterStage(stageAt(index));
  select(undefined);
  view.showStart();
  addEventListener("keydown", pressKey);
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  setTimeout(countChanges, 0, 0);
}

start();
