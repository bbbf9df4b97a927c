import assert from "node:assert/strict";
import { test } from "node:test";
import { testEvent } from "kreflex-sdk/testing";
import { trigger } from "./namespace-workflow.js";

function workflow(name, more = {}, type = "Added") {
  const config = { prefix: "team-", template: "onboard", ...more };
  return trigger(testEvent({ type, object: { metadata: { name } }, config }))[0]?.create.object;
}

test("the Workflow runs in the new namespace by default", () => {
  assert.equal(workflow("team-a").metadata.namespace, "team-a");
});

test("parameters are strings, and the namespace cannot be overridden", () => {
  const { spec } = workflow("team-a", { parameters: { replicas: 3, namespace: "other" } });
  assert.deepEqual(spec.arguments.parameters, [
    { name: "namespace", value: "team-a" },
    { name: "replicas", value: "3" },
  ]);
});

test("the longest namespace leaves room for the suffix", () => {
  assert.equal(workflow(`team-${"x".repeat(58)}`).metadata.generateName.length + 12, 63);
});

test("only a new namespace with the prefix counts", () => {
  assert.equal(workflow("my-team-a"), undefined);
  const types = ["Modified", "Deleted", "Resync", "Existing"];
  assert.deepEqual(
    types.filter((type) => workflow("team-a", {}, type)),
    ["Existing"],
  );
});

test("a misspelt setting is an error", () => {
  assert.throws(() => workflow("team-a", { runin: "argo" }), /unknown field `runin`/);
});
