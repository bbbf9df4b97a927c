import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import * as sdk from "kreflex-sdk";

test("SHA-256 agrees with Node's around every block boundary", () => {
  for (let length = 0; length < 200; length++) {
    const text = "é".repeat(length % 3) + "x".repeat(length);
    assert.equal(sdk.sha256(text), createHash("sha256").update(text).digest("hex"));
  }
  assert.throws(() => sdk.sha256({}), TypeError);
});

test("base64 keeps text and bytes, and names a redacted value", () => {
  assert.equal(sdk.base64.encode("blå🦀"), "YmzDpfCfpoA=");
  assert.equal(sdk.base64.decode("YmzDpfCfpoA="), "blå🦀");
  assert.deepEqual([...sdk.base64.decodeBytes(sdk.base64.encode(Uint8Array.of(0, 255)))], [0, 255]);
  assert.throws(() => sdk.base64.decode("redacted:00"), /secretData/);
});

test("a duration is understood wholly or not at all", () => {
  const texts = ["0", "1h30m", " 1.5h ", "7d", "2 days 1min", "250ms"];
  assert.deepEqual(texts.map(sdk.parseDuration), [0, 54e5, 54e5, 6048e5, 17286e4, 250]);
  for (const text of ["", "30", "1h30", "-1s", "1M", "1x", "h", "1h!", undefined]) {
    assert.throws(() => sdk.parseDuration(text), RangeError, text);
  }
  assert.deepEqual([0, 1500, 6e5, 0.1].map(sdk.formatDuration), ["0s", "1500ms", "600s", "1ms"]);
  assert.throws(() => sdk.formatDuration(NaN), RangeError);
});

test("quantities have Kubernetes' suffixes", () => {
  const texts = ["100m", "1.5Gi", "2k", "1e3", "1E", "-5", 3, "250n"];
  assert.deepEqual(texts.map(sdk.parseQuantity), [
    0.1,
    1.5 * 2 ** 30,
    2e3,
    1e3,
    1e18,
    -5,
    3,
    25e-8,
  ]);
  for (const text of ["", "1K", "1gi", "1 Gi", "Gi", undefined]) {
    assert.throws(() => sdk.parseQuantity(text), RangeError, text);
  }
});

test("both forms of a selector match as on the server", () => {
  const labels = { team: "a", "x.io/stage": "" };
  for (const text of ["", "team=a", "team in (a, b),!old", "old!=1,x.io/stage=", "old notin (1)"]) {
    assert.ok(sdk.matchesSelector(text, labels), text);
  }
  for (const text of ["team!=a", "old", "constructor", "old=", "team==a,old in (1)"]) {
    assert.ok(!sdk.matchesSelector(text, labels), text);
  }
  const selector = {
    matchLabels: { team: "a" },
    matchExpressions: [{ key: "old", operator: "NotIn", values: ["1", "2"] }],
  };
  assert.ok(sdk.matchesSelector(selector, labels) && !sdk.matchesSelector(selector, undefined));
  assert.equal(sdk.formatSelector(selector), "team=a,old notin (1,2)");
});

test("a wrong selector selects nothing by mistake", () => {
  assert.throws(() => sdk.matchesSelector("a in (b", {}), RangeError);
  assert.throws(() => sdk.matchesSelector({ app: "web" }, {}), /matchLabels/);
  assert.throws(() => sdk.formatSelector({ matchLabels: { a: "b,c" } }), RangeError);
});
