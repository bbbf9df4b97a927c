//! A script that reaches a limit fails that event alone.

use super::*;

const SCRIPT: &str = r#"
const depth = (n) => (n === 0 ? 0 : 1 + depth(n - 1));
const ways = {
    fine: () => depth(1000),
    loops() { for (;;); },
    async loopsInJobs() { for (;;) await 0; },
    backtracks: () => /(a+)+b/.test("a".repeat(50)),
    recurses: () => depth(-1),
    nests: () => JSON.parse("[".repeat(1e6)),
    allocates: () => new Uint8Array(1 << 30).fill(1).length,
    hoards() { for (const all = []; ; ) all.push("x".repeat(1 << 20) + all.length); },
    waits: () => new Promise(() => {}),
    floods: () => "x".repeat(5 << 20),
};
export async function trigger({ object }) {
    return [{ setState: { key: "k", value: await ways[object.metadata.name]() } }];
}"#;

#[test]
fn each_way_to_overrun_fails_one_event_with_its_cause() {
    for (name, timeout, cause) in [
        ("loops", "2s", "ran for longer than its limit"),
        ("loopsInJobs", "2s", "ran for longer than its limit"),
        ("backtracks", "2s", "ran for longer than its limit"),
        ("recurses", "1m", "recursion is too deep"),
        ("nests", "1m", "recursion is too deep"),
        ("allocates", "1m", "more memory than its limit of 64Mi"),
        ("hoards", "1m", "more memory than its limit of 64Mi"),
        ("waits", "1m", "a promise that never settles"),
        ("floods", "1m", "larger than the limit of 4 MiB"),
    ] {
        let home = home_with(SCRIPT);
        home.add_rule(
            Rule::new("all").plugin("hook.js").spec(json!({"limits": {"timeout": timeout, "memory": "64Mi"}})),
        );

        let replay = home.replay(&[added("fine"), added(name), added("fine")]).exits(1).prints(&[cause]);

        assert_eq!(values(&replay), [1000, 1000], "{name}");
    }
}

#[test]
fn a_top_level_that_never_ends_keeps_its_rule_from_loading() {
    for (script, cause) in [("for (;;);", "ran for longer"), ("await new Promise(() => {});", "never settles")] {
        let home = home_with(script);
        home.add_rule(Rule::new("all").plugin("hook.js"));
        home.check().exits(1).prints(&[cause]);
    }
}
