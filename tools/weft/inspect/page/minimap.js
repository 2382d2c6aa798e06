// The whole stage squeezed into a strip, which also serves as its scroll bar.

class Minimap {
  constructor(canvas, view) {
    Object.assign(this, { canvas, view });
    const follow = (event) => {
      if (event.buttons !== 1) return;
      const { scaleX, scaleY } = this.scales();
      view.centreOn(
        (event.offsetX - canvas.clientWidth / 2) / scaleX,
        event.offsetY / scaleY - MARGIN,
      );
    };
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      follow(event);
    });
    canvas.addEventListener("pointermove", follow);
  }

  scales() {
    const { stage } = this.view;
    return {
      scaleX: (this.canvas.clientWidth - 8) / Math.max(stage.width, 4 * BOX_WIDTH),
      scaleY: Math.min(0.2, this.canvas.clientHeight / (stage.height + 2 * MARGIN)),
    };
  }

  /** Takes the colours anew. Those of the grey boxes come first, so that others lie on top. */
  recolour() {
    const { stage, colouring } = this.view;
    const byColour = indexBy(stage.boxes, (box) => [categoryOf(box.item, colouring).colour]);
    this.batches = [...byColour].sort((a, b) => (b[0] === NEUTRAL) - (a[0] === NEUTRAL));
  }

  draw(marked) {
    const { canvas, view } = this;
    const context = freshContext(canvas);
    const { scaleX, scaleY } = this.scales();
    const [width, height] = [Math.max(1.5, BOX_WIDTH * scaleX), Math.max(1, BOX_HEIGHT * scaleY)];
    const yOf = (y) => (y + MARGIN) * scaleY;
    for (const [colour, boxes] of this.batches) {
      context.fillStyle = colour;
      for (const { x, y } of boxes) {
        context.fillRect(
          canvas.clientWidth / 2 + x * scaleX - width / 2,
          yOf(y) - height / 2,
          width,
          height,
        );
      }
    }
    context.fillStyle = context.strokeStyle = themeColour("accent");
    for (const item of marked) {
      if (item?.box) context.fillRect(0, yOf(item.box.y) - 1, 7, 2);
    }
    const inSight = [0.5, yOf(view.top), canvas.clientWidth - 1, Math.max(3, view.height * scaleY)];
    context.strokeRect(...inSight);
    context.globalAlpha = 0.1;
    context.fillRect(...inSight);
  }
}
