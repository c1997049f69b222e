// A line chart of the last minute, in SVG.

const SPAN_MS = 60_000;
const [WIDTH, HEIGHT] = [380, 160];
const [LEFT, RIGHT, TOP, BOTTOM] = [64, 378, 28, 140];

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

/** The next of 1, 2, 4, 6 and 10 times a power of ten, so that its half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find((step) => step * power >= value);
}

export class Chart {
  #points = [];
  #marks = [];

  /** The scale grows with the values, from `leastTop`. */
  constructor(figure, unit, leastTop) {
    Object.assign(this, { unit, leastTop, svg: figure.querySelector("svg"), output: figure.querySelector("output") });
    this.svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
    this.#draw();
  }

  add(value) {
    this.#points.push({ time: performance.now(), value });
    this.output.textContent = this.#format(value);
    this.#draw();
  }

  /** Labels this moment. */
  mark(label) {
    this.#marks.push({ time: performance.now(), label });
  }

  #format(value) {
    return Math.round(value).toLocaleString("en") + this.unit;
  }

  #draw() {
    const start = performance.now() - SPAN_MS;
    this.#points = this.#points.filter(({ time }) => time >= start);
    this.#marks = this.#marks.filter(({ time }) => time >= start);
    const top = roundUp(Math.max(this.leastTop, ...this.#points.map(({ value }) => value)));
    const x = (time) => LEFT + ((time - start) / SPAN_MS) * (RIGHT - LEFT);
    const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);

    const shapes = [
      shape("text", { x: LEFT, y: HEIGHT - 4 }, "a minute ago"),
      shape("text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
    ];
    for (const value of [0, top / 2, top]) {
      shapes.push(
        shape("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
        shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, this.#format(value)),
      );
    }
    this.#marks.forEach(({ time, label }, index) => {
      // Two rows keep neighbours apart.
      const row = 10 + (index % 2) * 12;
      shapes.push(
        shape("line", { class: "mark", x1: x(time), x2: x(time), y1: row - 8, y2: BOTTOM }),
        shape("text", { x: x(time) - 3, y: row, "text-anchor": "end" }, label),
      );
    });
    if (this.#points.length > 0) {
      const curve = this.#points.map(({ time, value }) => `${x(time)},${y(value)}`).join(" ");
      const floor = `${x(this.#points.at(-1).time)},${BOTTOM} ${x(this.#points[0].time)},${BOTTOM}`;
      shapes.push(
        shape("polygon", { class: "area", points: `${curve} ${floor}` }),
        shape("polyline", { class: "curve", points: curve }),
      );
    }
    this.svg.replaceChildren(...shapes);
  }
}
