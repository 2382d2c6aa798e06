// The profiled run: a lane for each stream, and one for each device's memory.

const GUTTER = 150;
const AXIS_HEIGHT = 24;
const STREAM_HEIGHT = 20;
const MEMORY_HEIGHT = 42;

class Timeline {
  constructor(canvas, run) {
    Object.assign(this, { canvas, run, start: 0, span: run.duration || 1, lit: new Set() });
    this.memoryTop = AXIS_HEIGHT + run.tracks.length * STREAM_HEIGHT + 4;
    canvas.style.height = `${this.memoryTop + run.memory.length * MEMORY_HEIGHT + 6}px`;
    canvas.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", () => (this.dragged = 0));
    canvas.addEventListener("pointermove", (event) => this.movePointer(event));
    canvas.addEventListener("click", (event) => {
      const node = this.dragged < DRAG_PIXELS && this.eventAt(event)?.node;
      if (node) goTo(node);
    });
  }

  get pixelsPerUnit() {
    return (this.canvas.clientWidth - GUTTER - 14) / this.span;
  }

  xOf(time) {
    return GUTTER + (time - this.start) * this.pixelsPerUnit;
  }

  timeAt(x) {
    return this.start + (x - GUTTER) / this.pixelsPerUnit;
  }

  show(colouring, selected) {
    // The last stage changes no node, so that colouring would leave all grey.
    this.colouring = colouring === "change" ? "device" : colouring;
    this.lit = new Set(selected ? eventsFor(selected) : []);
    this.draw();
  }

  // ---- The pointer ----

  moveTo(start) {
    this.start = clamp(start, 0, Math.max(0, this.run.duration - this.span));
    this.draw();
  }

  /** Over the labels the wheel scrolls as usual, for when there are many lanes. */
  turnWheel(event) {
    if (event.offsetX < GUTTER) return;
    event.preventDefault();
    const fixed = this.timeAt(event.offsetX);
    this.span = clamp(
      this.span * Math.exp(clamp(event.deltaY, -30, 30) / 100),
      1,
      this.run.duration,
    );
    this.moveTo(fixed - (event.offsetX - GUTTER - event.deltaX) / this.pixelsPerUnit);
  }

  /** The one under the pointer, or else within a few pixels of it. */
  eventAt({ offsetX, offsetY }) {
    const events =
      this.run.tracks[Math.floor((offsetY - AXIS_HEIGHT) / STREAM_HEIGHT)]?.events ?? [];
    const time = this.timeAt(offsetX);
    const within = (slack) =>
      events.find(({ start, end }) => time >= start - slack && time <= end + slack);
    return offsetX >= GUTTER ? (within(0) ?? within(3 / this.pixelsPerUnit)) : undefined;
  }

  describe(pointer) {
    const event = this.eventAt(pointer);
    if (event) return `${event.name} (${event.args.kernel}): ${timeText(event.end - event.start)}`;
    const memory = this.run.memory[Math.floor((pointer.offsetY - this.memoryTop) / MEMORY_HEIGHT)];
    const point = memory?.points.findLast(([time]) => time <= this.timeAt(pointer.offsetX));
    return point
      ? `${sizeText(point[1])} of live activations and workspace`
      : "The wheel zooms, and dragging pans";
  }

  movePointer(event) {
    this.canvas.title = printable(this.describe(event));
    this.canvas.style.cursor = this.eventAt(event) ? "pointer" : "grab";
    if (event.buttons !== 1) return;
    this.dragged += Math.abs(event.movementX);
    this.moveTo(this.start - event.movementX / this.pixelsPerUnit);
  }

  // ---- Drawing ----

  drawAxis(context) {
    const rough = 110 / this.pixelsPerUnit;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
    const [unit, name] = step >= 100 ? [1000, "ms"] : [1, "µs"];
    for (let tick = Math.ceil(this.start / step); tick * step <= this.start + this.span; tick++) {
      const x = this.xOf(tick * step);
      context.fillStyle = themeColour("line");
      context.fillRect(x, 6, 1, this.canvas.clientHeight);
      context.fillStyle = themeColour("muted");
      context.fillText(`${numberText((tick * step) / unit, 8)} ${name}`, x + 4, AXIS_HEIGHT / 2);
    }
  }

  drawStream(context, track, top) {
    for (const event of track.events) {
      const [left, right] = [this.xOf(event.start), this.xOf(event.end)];
      if (right < GUTTER || left > this.canvas.clientWidth) continue;
      const width = right - left > 3 ? right - left - 1 : Math.max(right - left, 1);
      const isDimmed = this.lit.size > 0 && !this.lit.has(event);
      context.globalAlpha = isDimmed ? 0.4 : 1;
      context.fillStyle = event.node ? categoryOf(event.node, this.colouring).colour : NEUTRAL;
      context.fillRect(left, top + 2, width, STREAM_HEIGHT - 4);
      if (this.lit.has(event)) context.strokeRect(left, top + 1, width, STREAM_HEIGHT - 2);
      context.globalAlpha = 1;
      if (width < 50) continue;
      context.fillStyle = isDimmed ? themeColour("text") : "white";
      context.fillText(
        fitText(event.name, width - 8, "11px", true),
        Math.max(left, GUTTER) + 4,
        top + STREAM_HEIGHT / 2,
      );
    }
  }

  drawMemory(context, { device, points }, top) {
    const highest = mostOf(this.run.memory, ({ peak }) => peak) || 1;
    const floor = top + MEMORY_HEIGHT - 2;
    let y = floor;
    context.beginPath();
    for (const [time, bytes] of points) {
      context.lineTo(this.xOf(time), y);
      y = floor - (bytes / highest) * (MEMORY_HEIGHT - 6);
      context.lineTo(this.xOf(time), y);
    }
    context.fillStyle = context.strokeStyle = category(device, devices.indexOf(device)).colour;
    context.stroke();
    context.globalAlpha = 0.25;
    context.fill();
    context.globalAlpha = 1;
  }

  drawLabels(context) {
    context.clearRect(0, 0, GUTTER, this.canvas.clientHeight);
    const label = (text, y, colour) => {
      context.fillStyle = themeColour(colour);
      context.fillText(text, 12, y, GUTTER - 18);
    };
    label(`One run: ${timeText(this.run.duration)}`, AXIS_HEIGHT / 2, "muted");
    this.run.tracks.forEach(({ name }, i) =>
      label(name, AXIS_HEIGHT + (i + 0.5) * STREAM_HEIGHT, "text"),
    );
    this.run.memory.forEach(({ device, peak }, i) => {
      label(`${device} activations`, this.memoryTop + i * MEMORY_HEIGHT + 15, "text");
      label(`peak ${sizeText(peak)}`, this.memoryTop + i * MEMORY_HEIGHT + 30, "muted");
    });
  }

  draw() {
    const context = freshContext(this.canvas);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    context.strokeStyle = themeColour("text");
    this.drawAxis(context);
    this.run.tracks.forEach((track, i) =>
      this.drawStream(context, track, AXIS_HEIGHT + i * STREAM_HEIGHT),
    );
    this.run.memory.forEach((memory, i) =>
      this.drawMemory(context, memory, this.memoryTop + i * MEMORY_HEIGHT),
    );
    this.drawLabels(context);
  }
}
