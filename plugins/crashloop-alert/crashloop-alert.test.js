import assert from "node:assert/strict";
import { test } from "node:test";
import { testEvent, withHost } from "kreflex-sdk/testing";
import { filter, trigger } from "./crashloop-alert.js";

const MINUTE = 60;
const waiting = { waiting: { reason: "CrashLoopBackOff" } };
const backingOff = (name) => ({ name, restartCount: 2, state: waiting });

/** Keeps the rule state and the messages from one event to the next. */
class Host {
  state = {};
  alerts = [];

  constructor(config = {}) {
    this.config = config;
  }

  /** Returns how many messages the Pod causes. */
  see(metadata, status) {
    const object = { metadata: { name: "web", namespace: "shop", uid: "u", ...metadata }, status };
    const event = testEvent({ object, config: this.config });
    const { result } = withHost(this, () => (filter(event) ? trigger(event) : []));
    for (const { setState, http } of result) {
      if (setState) this.state[setState.key] = setState.value;
      else this.alerts.push(http.body.text);
    }
    return result.filter((action) => action.http).length;
  }
}

/** Reports one container's statuses in the order in which a kubelet does. */
class Kubelet {
  isHostDown = false;
  cannotStart = false;
  clock = 0;
  runs = 0;

  constructor(host = new Host(), metadata = {}) {
    Object.assign(this, { host, metadata });
  }

  get alerts() {
    return this.host.alerts.length;
  }

  now() {
    return new Date((1_800_000_000 + this.clock) * 1000).toISOString();
  }

  report(state) {
    const container = {
      name: "app",
      restartCount: this.runs - 1,
      state,
      lastState: { terminated: this.lastRun },
    };
    if (!this.isHostDown) this.host.see(this.metadata, { containerStatuses: [container] });
  }

  run(seconds) {
    const startedAt = this.cannotStart ? "1970-01-01T00:00:00Z" : this.now();
    this.runs++;
    this.report({ running: { startedAt } });
    this.clock += seconds;
    const terminated = { exitCode: 1, startedAt, finishedAt: this.now() };
    this.report({ terminated });
    this.lastRun = terminated;
    return this;
  }

  crashLoop(rounds, seconds = 2) {
    for (let round = 0; round < rounds; round++) {
      this.run(seconds);
      // Twice, as when something else in the Pod changes meanwhile.
      this.report(waiting);
      this.report(waiting);
      this.clock += 5 * MINUTE;
    }
    return this;
  }

  unseen(events) {
    this.isHostDown = true;
    events(this).isHostDown = false;
    return this;
  }
}

test("one episode alerts once, however long its runs and the host's downtime", () => {
  assert.equal(new Kubelet().crashLoop(50).alerts, 1);
  assert.equal(new Kubelet().crashLoop(5, 10 * MINUTE - 1).alerts, 1);
  assert.equal(
    new Kubelet()
      .crashLoop(2)
      .unseen((k) => k.crashLoop(40))
      .crashLoop(2).alerts,
    1,
  );
});

test("a crash without backoff is no loop", () => {
  assert.equal(new Kubelet().run(60 * MINUTE).run(60 * MINUTE).alerts, 0);
});

test("a loop after ten stable minutes is a new episode, also if they were not seen", () => {
  assert.equal(
    new Kubelet()
      .crashLoop(3)
      .run(10 * MINUTE)
      .crashLoop(3).alerts,
    2,
  );
  assert.equal(
    new Kubelet()
      .crashLoop(2)
      .crashLoop(1, 20 * MINUTE)
      .crashLoop(2).alerts,
    2,
  );
  assert.equal(
    new Kubelet()
      .crashLoop(2)
      .unseen((k) => k.run(120 * MINUTE).crashLoop(2))
      .crashLoop(2).alerts,
    2,
  );
});

test("a container that cannot start has not run since 1970", () => {
  assert.equal(Object.assign(new Kubelet(), { cannotStart: true }).crashLoop(5, 0).alerts, 1);
});

test("each container and each Pod has its own episode", () => {
  const host = new Host();
  const sidecar = { initContainerStatuses: [backingOff("proxy")] };
  const all = { ...sidecar, containerStatuses: [backingOff("app"), backingOff("cache")] };
  const counts = [
    host.see({}, sidecar),
    host.see({}, all),
    host.see({}, all),
    host.see({ uid: "v" }, all),
  ];
  assert.deepEqual(counts, [1, 2, 0, 3]);
});

test("the alert names the cluster and carries no markup", () => {
  const host = new Host({ cluster: "prod" });
  const lastState = { terminated: { exitCode: 2, reason: "<!channel>", message: "@here" } };
  host.see({}, { containerStatuses: [{ ...backingOff("app"), lastState }] });
  assert.deepEqual(host.alerts, [
    "[prod] Container app of Pod shop/web is crash-looping (restarts: 2, last exit: 2)",
  ]);
});

test("perWorkload gives one message for the Pods of every ReplicaSet, until they stop crashing", () => {
  const host = new Host({ perWorkload: true });
  const replica = (n, hash, clock) => {
    const ownerReferences = [{ kind: "ReplicaSet", name: `web-${hash}`, controller: true }];
    const metadata = {
      name: `web-${n}`,
      uid: `${n}`,
      labels: { "pod-template-hash": hash },
      ownerReferences,
    };
    return Object.assign(new Kubelet(host, metadata), { clock });
  };
  for (let n = 0; n < 50; n++) replica(n, n % 2 ? "old" : "new", n * MINUTE).crashLoop(3);
  assert.deepEqual(host.alerts, [
    "Container app of Deployment shop/web is crash-looping (first Pod: web-0, restarts: 0, last exit: 1)",
  ]);
  assert.equal(replica(50, "later", 120 * MINUTE).crashLoop(3).alerts, 2);
  assert.equal(new Kubelet(host).crashLoop(3).alerts, 3);
});
