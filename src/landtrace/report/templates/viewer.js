"use strict";
const byId = (id) => document.getElementById(id);
const viewer = byId("viewer");
const swipe = byId("swipe");
const [width, height, metres] = ["width", "height", "metres"].map((key) => +viewer.dataset[key]);
const MAX_ZOOM = 16;

// The picture's pixel at the middle of the viewer, and screen pixels to each of the picture's.
let x, y, zoom;
const fittingZoom = () => Math.min(viewer.clientWidth / width, viewer.clientHeight / height);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const allowedZoom = (wanted) => clamp(wanted, fittingZoom(), Math.max(MAX_ZOOM, fittingZoom()));

function show(newX, newY, newZoom) {
  [x, y, zoom] = [clamp(newX, 0, width), clamp(newY, 0, height), allowedZoom(newZoom)];
  for (const stage of viewer.querySelectorAll(".stage")) {
    stage.style.width = `${width * zoom}px`;
    stage.style.height = `${height * zoom}px`;
    stage.style.left = `${viewer.clientWidth / 2 - x * zoom}px`;
    stage.style.top = `${viewer.clientHeight / 2 - y * zoom}px`;
  }
  // Outlines thin out from afar, or they would hide the colours.
  byId("outlines").style.strokeWidth = Math.min(1.2, (0.5 * zoom) / (metres || 0.5));
  if (metres) drawScaleBar();
}

function drawScaleBar() {
  const longest = (140 * metres) / zoom;
  const power = 10 ** Math.floor(Math.log10(longest));
  const length = power * [5, 2, 1].find((step) => step * power <= longest);
  byId("scale").style.width = `${(length * zoom) / metres}px`;
  byId("scale").textContent = length >= 1000 ? `${length / 1000} km` : `${length} m`;
}

// The ground under the point, given in screen pixels from the middle, stays where it is.
function zoomBy(factor, across = 0, down = 0) {
  const next = allowedZoom(zoom * factor);
  const shift = 1 / zoom - 1 / next;
  show(x + across * shift, y + down * shift, next);
}

function setSwipe(percent) {
  percent = clamp(percent, 0, 100);
  viewer.style.setProperty("--swipe", `${percent}%`);
  swipe.setAttribute("aria-valuenow", Math.round(percent));
}

function onDrag(element, move) {
  element.addEventListener("pointerdown", (start) => {
    if (start.target.closest("button")) return;
    start.stopPropagation();
    element.setPointerCapture(start.pointerId);
    let last = start;
    element.onpointermove = (event) => {
      move(event, event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    element.onlostpointercapture = () => (element.onpointermove = null);
  });
}

function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

const fit = () => show(width / 2, height / 2, 0);
const pan = (across, down) => show(x + across / zoom, y + down / zoom, zoom);
const nudgeSwipe = (step) => setSwipe(+swipe.getAttribute("aria-valuenow") + step);

onDrag(viewer, (_, across, down) => pan(-across, -down));
onDrag(swipe, (event) => {
  const box = viewer.getBoundingClientRect();
  setSwipe((100 * (event.clientX - box.left)) / box.width);
});
onKeys(swipe, { ArrowLeft: () => nudgeSwipe(-5), ArrowRight: () => nudgeSwipe(5) });
onKeys(viewer, {
  ArrowLeft: () => pan(-80, 0),
  ArrowRight: () => pan(80, 0),
  ArrowUp: () => pan(0, -80),
  ArrowDown: () => pan(0, 80),
  "+": () => zoomBy(1.6),
  "-": () => zoomBy(1 / 1.6),
});
viewer.addEventListener("wheel", (event) => {
  event.preventDefault();
  const box = viewer.getBoundingClientRect();
  const across = event.clientX - box.left - box.width / 2;
  const down = event.clientY - box.top - box.height / 2;
  zoomBy(Math.exp(-clamp(event.deltaY, -120, 120) / 400), across, down);
}, { passive: false });

byId("zoom-in").onclick = () => zoomBy(1.6);
byId("zoom-out").onclick = () => zoomBy(1 / 1.6);
byId("fit").onclick = fit;
byId("opacity").oninput = (event) => (byId("overlay").style.opacity = event.target.value);
byId("show-outlines")?.addEventListener("change", (event) => {
  byId("outlines").style.display = event.target.checked ? "" : "none";
});
for (const figure of document.querySelectorAll("[data-place]")) {
  const [placeX, placeY, side] = figure.dataset.place.split(",").map(Number);
  figure.onclick = () => {
    show(placeX, placeY, viewer.clientHeight / (4 * side));
    viewer.scrollIntoView({ block: "center" });
  };
  onKeys(figure, { Enter: figure.onclick });
}
window.addEventListener("resize", () => show(x, y, zoom));
fit();
// The swipe starts a little way into the picture, so that most of the result shows.
setSwipe(50 - (35 * width * zoom) / viewer.clientWidth);
