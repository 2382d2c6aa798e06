// The profiled run, joined to the plan's nodes. Times are in microseconds.

const elementBytes = (type) => Number(type?.match(/\d+/)?.[0] ?? 8) / 8;

/** [12, 0, 3] is node 3 of the first branch of node 12. */
function keyOfPath(path) {
  return path.map((number, i) => (i % 2 === 0 ? `n${number}` : `.${number}/`)).join("");
}

function readEvents(plan) {
  return data.events
    .filter((event) => event.ph === "X")
    .map(({ ts, dur, tid, args, name, cat }) => {
      const node = plan.items.get(keyOfPath(args.node));
      const title = (cat !== "move" && node?.name) || name;
      return { start: ts, end: ts + dur, track: tid, name: title, args, node };
    });
}

/** An event in a branch also counts for each `if` around it. */
function nodeAndOwners(event) {
  const nodes = [];
  for (let node = event.node; node; node = node.group?.owner) nodes.push(node);
  return nodes;
}

/** A buffer with run-time sizes is as large as its writer's first output was. */
function bufferBytes(buffer, events) {
  if (buffer.bytes !== undefined) return buffer.bytes;
  const elements = events[0].args.shape.reduce((product, size) => product * size, 1);
  return elements * elementBytes(events[0].node.outputs[0]?.type);
}

/** For each device, [time, bytes] wherever the sum of its live buffers changes. */
function traceMemory(plan, eventsOf) {
  const steps = new Map();
  for (const buffer of plan.buffers) {
    const events = buffer.nodes.flatMap((id) => eventsOf.get(plan.items.get(`n${id}`)) ?? []);
    if (events.length === 0 || !buffer.device) continue;
    const bytes = bufferBytes(buffer, events);
    const start = events.reduce((first, event) => Math.min(first, event.start), Infinity);
    if (!steps.has(buffer.device)) steps.set(buffer.device, []);
    steps.get(buffer.device).push([start, bytes], [mostOf(events, (event) => event.end), -bytes]);
  }
  return devices
    .filter((device) => steps.has(device))
    .map((device) => {
      let live = 0;
      const sorted = steps.get(device).sort((a, b) => a[0] - b[0] || a[1] - b[1]);
      const points = sorted.map(([time, change]) => [time, (live += change)]);
      return { device, points, peak: mostOf(points, ([, bytes]) => bytes) };
    });
}

/** Null if there was no run. */
const profile = remembering(() => {
  if (!data.events) return null;
  const plan = lastStage();
  const events = readEvents(plan);
  const eventsOf = indexBy(events, nodeAndOwners);
  const byTrack = indexBy(events, (event) => [event.track]);
  const tracks = data.events
    .filter((event) => event.name === "thread_name" && event.ph === "M" && byTrack.has(event.tid))
    .map((event) => ({ name: event.args.name, events: byTrack.get(event.tid) }));
  return {
    plan,
    eventsOf,
    tracks,
    memory: traceMemory(plan, eventsOf),
    duration: mostOf(events, (event) => event.end),
    busy: sumOf(events, (event) => event.end - event.start),
  };
});

/** The plan's nodes that do the item's work. A fused one does that of several. */
const plannedFor = remembering((item) => {
  const plan = lastStage();
  if (!plan.buffers || item.kind !== "node") return [];
  const twin = plan.items.get(item.key);
  if (item.stage.index > 0 && twin && signatureOf(twin) === signatureOf(item)) return [twin];
  const running = counterparts(item, plan).filter((node) => node.stream !== undefined);
  const alike = running.filter((node) => node.op === item.op);
  return alike.length > 0 ? alike : running;
});

const eventsFor = (item) => plannedFor(item).flatMap((node) => profile()?.eventsOf.get(node) ?? []);
const timeOf = remembering((item) => sumOf(eventsFor(item), (event) => event.end - event.start));
