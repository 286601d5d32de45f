// Browsers start no worker from a file, so a site that is opened from its folder searches in a
// hidden frame. Zensical goes by this file's name, and would otherwise fetch such a script.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = Object.assign(document.createElement("iframe"), { hidden: true });
      document.body.append(this.frame);
      const inner = this.frame.contentWindow;
      inner.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
      this.started = new Promise((resolve) => {
        const script = inner.document.createElement("script");
        script.onload = () => resolve(inner);
        script.src = url;
        inner.document.head.append(script);
      });
    }

    postMessage(data) {
      this.started.then((inner) => inner.onmessage({ data: inner.structuredClone(data) }));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
